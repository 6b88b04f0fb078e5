import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import rows

from sgm_jax.solver import columns as sparse
from sgm_jax.solver.candidates import BUCKETS, strongest
from sgm_jax.solver.covariance import DataCovariance, DenseCovariance
from sgm_jax.solver.hessians import GatheredSymmetric
from sgm_jax.solver.pattern import arrange, blocks_needed
from sgm_jax.solver.solution import largest
from sgm_jax.solver.spectrum import ends, smallest_eigenvalue_bound

P = 70
FACTOR = np.float32(rows(n=30, p=P).T / 6)
COV = FACTOR @ FACTOR.T + 0.1 * np.eye(P, dtype=np.float32)


def hub_matrix():
    rng = np.random.default_rng(0)
    upper = np.triu(rng.standard_normal((P, P)) * (rng.random((P, P)) < 0.1))
    upper[3, 4:] = 0.5
    matrix = np.float32(upper + upper.T + np.eye(P))
    return matrix, sparse.compact(jnp.asarray(matrix), matrix != 0, P - 1)


def test_both_operators_are_the_same_matrix():
    matrix, columns = hub_matrix()
    index = columns.index[:, :5]
    for cov in (DenseCovariance(jnp.asarray(COV)), DataCovariance(FACTOR, jnp.full(P, 0.1))):
        product, quadratic, blocks = jax.jit(
            lambda cov: (cov.times(columns), cov.quadratic(columns), cov.blocks(index, index))
        )(cov)
        assert_allclose(product, matrix @ COV, atol=1e-4)
        assert_allclose(quadratic, np.diag(matrix @ COV @ matrix), rtol=1e-4)
        assert_allclose(blocks, COV[index[:, :, None], index[:, None]], atol=1e-5)


def test_a_ragged_pattern_multiplies_like_the_dense_matrix(monkeypatch):
    monkeypatch.setattr(sparse, "TABLE_ENTRIES", 16 * P)
    matrix, columns = hub_matrix()
    needed = int(blocks_needed(columns.used))
    assert needed < 2 * P

    @jax.jit
    def product(columns):
        pattern = arrange(columns, needed + 3)
        hessian = GatheredSymmetric(
            pattern, pattern.blocks(DenseCovariance(jnp.asarray(COV))), None
        )
        packed = pattern.pack(columns.value, 0)
        return sparse.densify(pattern.unpack(hessian.times(packed))), pattern.column_sums(packed)

    result, sums = product(columns)
    assert_allclose(result, (matrix @ COV + COV @ matrix) / 2 * (matrix != 0), atol=1e-4)
    assert_allclose(sums, matrix.sum(axis=0), atol=1e-4)
    assert_array_equal(result, result.T)


def test_compacting_keeps_the_diagonal_and_what_fits():
    matrix, _ = hub_matrix()
    kept = np.asarray(sparse.densify(sparse.compact(jnp.asarray(matrix), matrix != 0, 20)))
    assert_array_equal(np.delete(kept, 3, axis=0), np.delete(matrix, 3, axis=0))
    assert np.count_nonzero(kept[3]) == 20 and kept[3, 3] == matrix[3, 3]


@pytest.mark.parametrize("p", [5, BUCKETS, 3 * BUCKETS + 8])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_bucket_names_its_strongest_entry(p, dtype, x64):
    rng = np.random.default_rng(0)
    pull = (rng.random((3, p)) * (rng.random((3, p)) < 0.4)).astype(dtype)
    pull[0, 2] = np.inf
    found, sizes = jax.jit(strongest)(pull, np.full((3, 1), 1000, np.int32))
    for row, own, size in zip(pull, found, sizes, strict=True):
        best = [start + BUCKETS * row[start::BUCKETS].argmax() for start in range(min(p, BUCKETS))]
        best = sorted((i for i in best if row[i]), key=lambda i: -row[i])
        assert own.tolist() == best + [1000] * (BUCKETS - len(best))
        assert_allclose(np.sort(size)[::-1][: len(best)], np.nan_to_num(row[best]), rtol=1e-6)


def test_lanczos_finds_the_ends_of_the_spectrum():
    matrix, columns = hub_matrix()
    values = np.linalg.eigvalsh(matrix)
    assert_allclose(ends(matrix), values[[0, -1]], rtol=1e-4)
    assert values[0] - 0.05 < smallest_eigenvalue_bound(columns) < values[0]
    assert_allclose(smallest_eigenvalue_bound(2 * jnp.eye(4)), 2, rtol=1e-3)


def test_largest_keeps_nan():
    assert largest(jnp.zeros((128, 128)).at[5, 7].set(jnp.nan)) == np.inf
