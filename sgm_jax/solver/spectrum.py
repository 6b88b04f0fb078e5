"""The ends of a symmetric matrix's spectrum, without decomposing it."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sgm_jax.solver.columns import Columns, Matrix, diagonal, pick
from sgm_jax.solver.covariance import Covariance
from sgm_jax.solver.hessians import symmetrise
from sgm_jax.solver.products import einsum, matmul

# Lanczos steps for about two digits, and for about five.
TOP_STEPS, ENDS_STEPS = 24, 96
# After this many Lanczos steps from a random start, the chance of an error beyond this share of
# the spectrum's width is below 1e-10 for p up to 1e6 (Kuczynski and Wozniakowski, 1992).
BOTTOM_STEPS = 500
BOTTOM_ERROR = 1e-3


def ritz_values(times: Callable[[Array], Array], like: Array, steps: int) -> Array:
    """Lanczos estimates of the eigenvalues, ascending. Both ends lie inside the spectrum."""
    start = np.random.default_rng(0).standard_normal(len(like))
    first = jnp.asarray(start / np.linalg.norm(start), like.dtype)

    def step(
        carry: tuple[Array, Array], _: None
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        vector, behind = carry
        image = times(vector) - behind
        level = matmul(vector, image)
        image -= level * vector
        link = jnp.linalg.norm(image)
        # A space that has closed on itself starts again.
        return (jnp.where(link > 0, image / link, first), link * vector), (level, link)

    _, (levels, links) = lax.scan(step, (first, jnp.zeros_like(first)), length=steps)
    return jnp.linalg.eigvalsh(jnp.diag(levels) + jnp.diag(links[:-1], -1), symmetrize_input=False)


def top_eigenvalue(cov: Covariance) -> Array:
    return ritz_values(cov.times_vector, cov.variances, TOP_STEPS)[-1]


def smallest_eigenvalue_bound(matrix: Matrix) -> Array:
    """A lower bound on the smallest eigenvalue, in time linear in the number of entries."""

    def times(vector: Array) -> Array:
        if isinstance(matrix, Columns):
            return einsum("jk,jk->j", matrix.value, pick(vector, matrix.index))
        return matmul(matrix, vector)

    values = ritz_values(times, diagonal(matrix), BOTTOM_STEPS)
    return values[0] - BOTTOM_ERROR * (values[-1] - values[0])


def exceeds(matrix: Array, floor: Array | float) -> Array:
    """Whether every eigenvalue is above `floor`."""
    shifted = matrix - floor * jnp.eye(len(matrix), dtype=matrix.dtype)
    factor = lax.linalg.cholesky(shifted, symmetrize_input=False)
    return jnp.all(jnp.diagonal(factor) > 0)


def psd_correction(matrix: Array, floor: Array | float) -> Array:
    """The smallest positive semidefinite matrix that lifts all eigenvalues to `floor`."""
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    return symmetrise(matmul(vectors * jnp.maximum(floor - values, 0), vectors.T))


def ends(matrix: Array) -> tuple[Array, Array]:
    """The smallest and the largest eigenvalue. Unlike `eigvalsh`, this batches well on a GPU."""
    values = ritz_values(lambda vector: matmul(matrix, vector), matrix[0], ENDS_STEPS)
    return values[0], values[-1]
