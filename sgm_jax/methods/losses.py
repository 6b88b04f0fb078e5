"""The paper's two losses."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sgm_jax.solver.columns import Matrix, diagonal
from sgm_jax.solver.covariance import Covariance, DenseCovariance


def dtrace(matrix: Matrix, cov: Covariance) -> Array:
    """Each column's term of L_D."""
    return cov.quadratic(matrix) / 2 - diagonal(matrix)


def dtrace_loss(precision: ArrayLike, cov: ArrayLike) -> Array:
    """The D-trace loss, `tr(precision.T @ cov @ precision) / 2 - tr(precision)`.

    >>> float(dtrace_loss(jnp.eye(3), jnp.eye(3)))
    -1.5
    """
    return jnp.sum(dtrace(jnp.asarray(precision).T, DenseCovariance(jnp.asarray(cov))))


def gaussian_loss(precision: ArrayLike, cov: ArrayLike) -> Array:
    """The Gaussian loss, `tr(cov @ precision) - log det precision`.

    It is infinite unless `precision` is positive definite.

    >>> float(gaussian_loss(jnp.eye(3), jnp.eye(3)))
    3.0
    """
    precision, cov = jnp.asarray(precision), jnp.asarray(cov)
    pivots = jnp.diagonal(jnp.linalg.cholesky(precision))
    loss = jnp.sum(cov * precision) - 2 * jnp.sum(jnp.log(pivots))
    indefinite = ~jnp.all(pivots > 0) & jnp.all(jnp.isfinite(precision))
    return jnp.where(indefinite, jnp.inf, loss)
