"""The paper's two losses."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sgm_jax.solver.columns import Matrix, diagonal
from sgm_jax.solver.covariance import Covariance, DenseCovariance


def dtrace(matrix: Matrix, cov: Covariance) -> Array:
    """Each column's term of L_D."""
    return cov.quadratic(matrix) / 2 - diagonal(matrix)


def gaussian(precision: Array, cov: Array) -> Array:
    """Each column's term of L_G, by the Cholesky factor. All are infinite if there is none."""
    pivots = jnp.diagonal(jnp.linalg.cholesky(precision))
    indefinite = ~jnp.all(pivots > 0) & jnp.all(jnp.isfinite(precision))
    return jnp.where(indefinite, jnp.inf, jnp.sum(cov * precision, axis=1) - 2 * jnp.log(pivots))


def dtrace_loss(precision: ArrayLike, cov: ArrayLike) -> Array:
    """The D-trace loss, `tr(precision.T @ cov @ precision) / 2 - tr(precision)`.

    Args:
        precision, cov: (p, p) An estimate, and the covariance to score it on.

    Returns:
        A scalar. Its minimum is at the inverse of `cov`.

    Reference:
        Zhang and Zou (2014), "Sparse precision matrix estimation via lasso penalized D-trace loss".

    >>> float(dtrace_loss(jnp.eye(3), jnp.eye(3)))
    -1.5
    """
    return jnp.sum(dtrace(jnp.asarray(precision).T, DenseCovariance(jnp.asarray(cov))))


def gaussian_loss(precision: ArrayLike, cov: ArrayLike) -> Array:
    """The Gaussian loss, `tr(cov @ precision) - log det precision`.

    It is infinite unless `precision` is positive definite.

    Args:
        precision, cov: (p, p) An estimate, and the covariance to score it on.

    Returns:
        A scalar: minus twice the mean log-likelihood, less its constant.

    Reference:
        Yuan and Lin (2007), "Model selection and estimation in the Gaussian graphical model".

    >>> float(gaussian_loss(jnp.eye(3), jnp.eye(3)))
    3.0
    """
    return jnp.sum(gaussian(jnp.asarray(precision), jnp.asarray(cov)))
