"""The ends of a symmetric matrix's spectrum, without decomposing it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sgm_jax.solver import loops
from sgm_jax.solver.batching import factorising
from sgm_jax.solver.columns import Columns, Matrix, diagonal, pick
from sgm_jax.solver.covariance import Covariance
from sgm_jax.solver.hessians import symmetrise
from sgm_jax.solver.products import einsum, matmul
from sgm_jax.solver.schedule import current

# Lanczos steps for about two digits, and for about five.
TOP_STEPS, ENDS_STEPS = 24, 96
# After this many Lanczos steps from a random start, the chance of an error beyond this share of
# the spectrum's width is below 1e-10 for p up to 1e6 (Kuczynski and Wozniakowski, 1992).
BOTTOM_STEPS = 500
BOTTOM_ERROR = 1e-3
# From the longest column, this many power steps usually come within a fifth.
POWER_STEPS = 3
# Squaring a matrix this often parts its top eigenvalue from any that is a millionth below.
SQUARINGS = 22
# The sign of a matrix is found for eigenvalues down to this many roundings of its norm.
SIGN_ULPS = 8
# Its iteration is scaled as if none were below this share of the largest. A bolder scaling would
# take the largest so near to zero that they lost their digits.
BOLDEST = 0.05


@jax.custom_jvp
def eigh(matrix: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and their vectors. The derivative is finite at repeated ones too."""
    values, vectors = factorising(partial(jnp.linalg.eigh, symmetrize_input=False))(matrix)
    return values, vectors


@eigh.defjvp
def _eigh_derivative(primals: Any, tangents: Any) -> tuple[Any, Any]:
    values, vectors = eigh(*primals)
    moved, gaps = matmul(tangents[0], vectors), values[None] - values[:, None]
    # Within the space of a repeated eigenvalue, any basis serves as well as another.
    apart = jnp.abs(gaps) > SIGN_ULPS * float(jnp.finfo(gaps.dtype).eps) * jnp.max(jnp.abs(values))
    turns = matmul(vectors.T, moved) * jnp.where(apart, 1 / jnp.where(apart, gaps, 1), 0)
    return (values, vectors), (jnp.sum(vectors * moved, axis=0), matmul(vectors, turns))


def _ends_by_squaring(matrix: Array) -> Array:
    """The power method, on the matrix and on its negative, both shifted to be positive."""
    shift = 1.01 * jnp.max(jnp.sum(jnp.abs(matrix), axis=1)) + jnp.finfo(matrix.dtype).tiny
    powers = jnp.eye(len(matrix), dtype=matrix.dtype)[None] + jnp.stack([-matrix, matrix]) / shift

    def square(_: Array, powers: Array) -> Array:
        powers /= jnp.linalg.norm(powers, axis=(1, 2), keepdims=True) + jnp.finfo(shift.dtype).tiny
        return matmul(powers, powers)

    powers = loops.fori_loop(SQUARINGS, square, powers)
    return einsum("sij,ij->s", powers, matrix) / jnp.maximum(einsum("sii->s", powers), 0.5)


def ritz_ends(
    times: Callable[[Array], Array], like: Array, steps: int, mask: Array | bool = True
) -> Array:
    """Lanczos estimates of the smallest and the largest eigenvalue, from inside the spectrum."""
    start = np.random.default_rng(0).standard_normal(len(like))
    first = jnp.where(mask, jnp.asarray(start, like.dtype), 0)
    first /= jnp.linalg.norm(first)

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

    _, (levels, links) = lax.scan(
        step, loops.alike((first, jnp.zeros_like(first)), like), length=steps
    )
    small = jnp.diag(levels) + jnp.diag(links[:-1], -1) + jnp.diag(links[:-1], 1)
    if not current().decomposes:
        return _ends_by_squaring(small)
    return eigh(small)[0][:: steps - 1]


def top_eigenvalue(cov: Covariance, mask: Array | bool = True) -> Array:
    """That of the masked variables, which must be uncorrelated with the others."""
    return ritz_ends(cov.times_vector, cov.variances, TOP_STEPS, mask)[-1]


def top_eigenvalue_bound(matrix: Array) -> Array:
    """A lower bound on a semidefinite matrix's largest eigenvalue, by a few power steps."""
    vector = matrix[jnp.argmax(jnp.sum(matrix**2, axis=1))]
    for _ in range(POWER_STEPS):
        vector = matmul(matrix, vector / jnp.linalg.norm(vector))
    return jnp.linalg.norm(vector)


def smallest_eigenvalue_bound(matrix: Matrix) -> Array:
    """A lower bound on the smallest eigenvalue, in time linear in the number of entries."""

    def times(vector: Array) -> Array:
        if isinstance(matrix, Columns):
            return einsum("jk,jk->j", matrix.value, pick(vector, matrix.index))
        return matmul(matrix, vector)

    values = ritz_ends(times, diagonal(matrix), BOTTOM_STEPS)
    return values[0] - BOTTOM_ERROR * (values[-1] - values[0])


def rounding_of_eigenvalues(matrix: Array) -> Array:
    """How far rounding moves those of a semidefinite matrix, whose norm its trace bounds."""
    return 4 * float(jnp.finfo(matrix.dtype).eps) * (jnp.trace(matrix) + 1)


def exceeds(matrix: Array, floor: Array | float) -> Array:
    """Whether every eigenvalue is above `floor`."""
    shifted = matrix - floor * jnp.eye(len(matrix), dtype=matrix.dtype)
    # LAPACK reads by columns: given the transpose, XLA has nothing to rearrange.
    factor = factorising(partial(lax.linalg.cholesky, symmetrize_input=False))(shifted.T)
    return jnp.all(jnp.diagonal(factor) > 0)


def _positive_projector(matrix: Array) -> Array:
    """The projector on the positive eigenvalues' vectors, by products alone.

    This is the Newton-Schulz iteration for the sign, scaled as by Chen and Chow (2014).
    """
    eps, scalings = float(jnp.finfo(matrix.dtype).eps), []
    least = SIGN_ULPS * eps
    while least < 1 - SIGN_ULPS * eps:
        bold = max(least, BOLDEST)
        scalings.append(scaling := (3 / (1 + bold + bold**2)) ** 0.5)
        least = scaling * least * (3 - (scaling * least) ** 2) / 2

    def step(sign: Array, scaling: Array) -> tuple[Array, None]:
        sign *= scaling
        return symmetrise(1.5 * sign - matmul(matmul(sign, sign), sign) / 2), None

    norm = jnp.max(jnp.sum(jnp.abs(matrix), axis=1)) + jnp.finfo(matrix.dtype).tiny
    sign, _ = lax.scan(step, matrix / norm, jnp.array(scalings, matrix.dtype))
    return (sign + jnp.eye(len(matrix), dtype=matrix.dtype)) / 2


def psd_correction(matrix: Array, floor: Array | float) -> Array:
    """The smallest positive semidefinite matrix that lifts all eigenvalues to `floor`."""
    lacking = floor * jnp.eye(len(matrix), dtype=matrix.dtype) - matrix
    if current().decomposes:
        values, vectors = eigh(lacking)
        return symmetrise(matmul(vectors * jnp.maximum(values, 0)[None], vectors.T))
    # With the projector on both sides, its rounding error leaves almost nothing in the null space.
    projector = _positive_projector(lacking)
    return symmetrise(matmul(matmul(projector, lacking), projector))


def ends(matrix: Array) -> tuple[Array, Array]:
    """The smallest and the largest eigenvalue. Unlike `eigvalsh`, this is quick on a GPU."""
    values = ritz_ends(lambda vector: matmul(matrix, vector), matrix[0], ENDS_STEPS)
    return values[0], values[-1]
