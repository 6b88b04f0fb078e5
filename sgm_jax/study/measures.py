"""The paper's six measures of an estimate against the truth."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sgm_jax.solver.solution import largest
from sgm_jax.solver.spectrum import ends


class Measures(NamedTuple):
    """Four norms of the error, and the shares of nonzero and of zero entries that were found.

    As in the paper, the diagonal counts among the nonzero entries.
    """

    frobenius: Array
    spectral: Array
    l1: Array
    max: Array
    sensitivity: Array
    specificity: Array


def measure(estimate: ArrayLike, truth: ArrayLike) -> Measures:
    """Compare two symmetric matrices. Pure JAX.

    >>> float(measure(jnp.eye(2), jnp.array([[1.0, 0.5], [0.5, 1.0]])).sensitivity)
    0.5
    """
    estimate, truth = jnp.asarray(estimate), jnp.asarray(truth)
    error = estimate - truth
    lowest, highest = ends(error)
    right = (estimate != 0) == (truth != 0)
    return Measures(
        frobenius=jnp.linalg.norm(error),
        spectral=jnp.maximum(-lowest, highest),
        l1=largest(jnp.sum(jnp.abs(error), axis=1)),
        max=largest(jnp.abs(error)),
        sensitivity=jnp.mean(right, where=truth != 0, dtype=error.dtype),
        specificity=jnp.mean(right, where=truth == 0, dtype=error.dtype),
    )
