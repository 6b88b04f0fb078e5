"""The paper's two losses."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sgm_jax.methods import arguments
from sgm_jax.solver.columns import Matrix, diagonal
from sgm_jax.solver.covariance import Covariance, DenseCovariance
from sgm_jax.solver.hessians import symmetrise
from sgm_jax.solver.implicit import fail_derivative, replaced
from sgm_jax.solver.logdet import log_determinant, log_pivots
from sgm_jax.solver.spectrum import exceeds
from sgm_jax.solver.trees import numpy_for


def dtrace(matrix: Matrix, cov: Covariance) -> Array:
    """Each column's term of L_D."""
    return cov.quadratic(matrix) / 2 - diagonal(matrix)


def gaussian(precision: Array, cov: Array) -> Array:
    """Each column's term of L_G, by the Cholesky factor. All are infinite if there is none."""
    logs = log_pivots(symmetrise(precision))
    indefinite = ~jnp.all(jnp.isfinite(logs)) & jnp.all(jnp.isfinite(precision))
    return jnp.where(indefinite, jnp.inf, jnp.sum(cov * precision, axis=1) - logs)


def dtrace_gain(losses: Array, variances: Array) -> Array:
    """About the log of each column's variance over its residual variance, from its term of L_D.

    A column that is predicted worse than by its mean counts as only a little worse.
    """
    xp = numpy_for(losses)
    return xp.log(xp.maximum(-2 * losses * variances, 1 / 2))


def gaussian_gain(losses: Array, variances: Array) -> Array:
    """The same from its term of L_G."""
    return numpy_for(losses).log(variances) + 1 - losses


def regression_gain(losses: Array, variances: Array) -> Array:
    """The same from its residual variance."""
    return numpy_for(losses).log(variances / losses)


def _checked(precision: ArrayLike, cov: ArrayLike) -> tuple[Array, Array, Array]:
    """Whether both are finite, and both with harmless stand-ins if not."""
    precision, cov = arguments.floats("precision", precision), arguments.floats("cov", cov)
    if precision.shape != cov.shape:
        raise ValueError(f"precision is {precision.shape}, and cov is {cov.shape}")
    valid = jnp.all(jnp.isfinite(precision)) & jnp.all(jnp.isfinite(cov))
    precision, cov = arguments.harmless(valid, precision, cov)
    return valid, precision, cov


@arguments.batched(precision=2, cov=2)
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
    valid, precision, cov = _checked(precision, cov)
    return arguments.or_nan(jnp.sum(dtrace(precision.T, DenseCovariance(cov))), valid)


@arguments.batched(precision=2, cov=2)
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
    valid, precision, cov = _checked(precision, cov)
    definite = exceeds(lax.stop_gradient(symmetrise(precision)), 0)
    (precision,) = arguments.harmless(definite, precision)
    loss = jnp.sum(cov * precision) - log_determinant(symmetrise(precision))
    loss = fail_derivative(replaced(loss, definite, jnp.full_like(loss, jnp.inf)), definite)
    return arguments.or_nan(loss, valid)
