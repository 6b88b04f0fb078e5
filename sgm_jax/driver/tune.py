"""`tune`: the tuned estimator as a pure function."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export, lax
from jax.typing import ArrayLike

from sgm_jax.data import evidence
from sgm_jax.driver.fit import settings_for_covariances
from sgm_jax.methods import arguments
from sgm_jax.methods.definite import solve_definite
from sgm_jax.methods.pilot import solve_pilot
from sgm_jax.methods.problem import Layout
from sgm_jax.methods.sgm import (
    is_covariance,
    safety_lift,
    standardise,
    with_ridge,
)
from sgm_jax.methods.symmetric import solve_sgm
from sgm_jax.methods.weights import adaptive_weights
from sgm_jax.runtime.runners import Traced
from sgm_jax.solver.batching import when
from sgm_jax.solver.covariance import DenseCovariance
from sgm_jax.solver.implicit import fail_derivative
from sgm_jax.solver.loops import alike
from sgm_jax.solver.schedule import on_any_platform
from sgm_jax.solver.solution import Status
from sgm_jax.solver.spectrum import eigh
from sgm_jax.tuning.config import Config, Hyperparameters, configure, hyperparameters
from sgm_jax.tuning.folds import from_covariances
from sgm_jax.tuning.repair import LARGEST_PROJECTED
from sgm_jax.tuning.select import select
from sgm_jax.tuning.settings import Settings, takes_settings
from sgm_jax.tuning.stages import Selection


class Tuned(NamedTuple):
    """The result of `tune`. `Fit` has the same fields, and explains them."""

    precision: Array
    lam0: Array
    lam1: Array
    status: Array
    converged: Array
    ridge: Array
    score: Array
    repaired: Array


export.register_namedtuple_serialization(Tuned, serialized_name="sgm_jax.Tuned")


@takes_settings
def tune(
    cov: ArrayLike,
    n: ArrayLike,
    validation: ArrayLike | None = None,
    settings: Settings | None = None,
    *,
    criterion: str | None = None,
    **options: Any,
) -> Tuned:
    """The tuned SGM of `fit_covariance`, in pure JAX: for `jit`, `vmap`, `scan` and `grad`.

    It solves densely in the dtype of `cov`, and does none of the host's cleaning. Its derivative
    is that of the estimate at the chosen penalties.

    Args:
        cov: A (p, p) positive semidefinite sample covariance.
        n: The number of rows behind it.
        validation: The covariance of a second sample. Without it the criterion is "ebic".
        settings: The options below as one value. The method must be "sgm".
        **options

    Returns:
        The estimate in the units of `cov`, the chosen penalties and ridge, and a `Status` code.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", Remark 2.

    >>> cov = jnp.array([[1.0, 0.5, 0.25], [0.5, 1.0, 0.5], [0.25, 0.5, 1.0]])
    >>> print((tune(cov, 1000).precision != 0).astype(int))
    [[1 1 0]
     [1 1 1]
     [0 1 1]]
    """
    settings = settings_for_covariances(settings, criterion, options, validation is not None)
    if settings.method != "sgm":
        raise ValueError(f"tune is for the method sgm; for {settings.method}, use fit_covariance")
    if any(np.ndim(getattr(settings, name)) > 1 for name in ("lam0", "lam1")):
        raise ValueError("tune takes one grid for each penalty; use jax.vmap for several")
    hyper = hyperparameters(settings, jnp.array(False), jnp.shape(cov)[-1])
    config = configure(settings, Layout())
    return _tune(config, bool(settings.standardize), cov, n, validation, hyper)


@partial(jax.jit, static_argnums=(0, 1))
@arguments.batched(cov=2, n=0, validation=2)
def _tune(
    config: Config, standardize: bool, cov: Any, n: Any, validation: Any, hyper: Hyperparameters
) -> Tuned:
    cov = arguments.covariance(cov)
    hyper = jax.tree.map(lambda x: x.astype(cov.dtype) if x.dtype.kind == "f" else x, hyper)
    cov, n, hyper = alike((cov, arguments.scalar(n, cov), hyper))
    identity = jnp.eye(len(cov), dtype=cov.dtype)
    valid = is_covariance(cov) & jnp.isfinite(n)
    valid &= arguments.is_valid(identity, hyper.ridge, hyper.power, hyper.lam0, hyper.lam1, n - 2)
    # These two are NaN unless they were given.
    valid &= ~(hyper.pilot_ridge < 0) & ~(hyper.offset < 0)
    if validation is not None:
        validation = arguments.covariance(arguments.matrix("validation", validation, cov))
        valid &= jnp.all(jnp.isfinite(validation))
    cov, n = arguments.harmless(valid, cov, n)
    correlation, scale = standardise(cov)
    units = scale if standardize else jnp.ones_like(scale)
    fitted, held_out = correlation * (scale / units), None
    if validation is not None:
        # A constant is isolated in both samples.
        varies = valid & (jnp.diagonal(cov) > 0)
        held_out = jnp.where(varies[:, None] & varies[None], validation / units, identity)
    shown = hyper.shows_dependence | evidence.in_correlations(correlation, n)
    fixed = from_covariances(fitted, held_out, n), hyper._replace(shows_dependence=shown)
    best = on_any_platform(select)(Traced(), config, *alike(lax.stop_gradient(fixed)))

    rescaling = jnp.outer(best.hyper.rescaling, best.hyper.rescaling)
    precision = _at_chosen_penalties(config.max_steps, fitted * rescaling, n, hyper, best)
    status = jnp.where(valid, best.status, Status.INVALID.value)
    assert best.pilot is not None
    return Tuned(
        arguments.or_nan(precision * rescaling / units, valid),
        lam0=best.pilot.choice.lam,
        lam1=best.choice.lam,
        status=status,
        converged=status == Status.CONVERGED.value,
        ridge=best.hyper.ridge,
        score=best.choice.score,
        repaired=best.repaired,
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _at_chosen_penalties(
    max_steps: int, cov: Array, n: Array, given: Hyperparameters, best: Selection
) -> Array:
    """The selection's estimate, as a function of its covariance and of what the user gave."""
    return arguments.finite(jnp.asarray(best.precision))


def _following(given: Array | None, chosen: Array) -> Array:
    """`chosen`, with the derivative of the given value, or point of a grid, that it is equal to."""
    if given is None:
        return chosen
    given = given.ravel()
    same = given[jnp.argmax(given == chosen)]
    return jnp.where(same == chosen, same, chosen)


@_at_chosen_penalties.defjvp
def _derivative(max_steps: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    best = primals[-1]

    def estimate(cov: Array, n: Array, given: Hyperparameters) -> Array:
        """The solves start at their solutions, so they have little more to do than check them."""
        lam0, lam1 = (
            _following(given.lam0, best.pilot.choice.lam),
            _following(given.lam1, best.choice.lam),
        )
        power, offset = (
            _following(given.power, best.hyper.power),
            _following(given.offset, best.offset),
        )
        ridge = _following(given.ridge, best.hyper.ridge)
        ridges = jnp.where(jnp.isnan(given.pilot_ridge), ridge, given.pilot_ridge), ridge
        first, second = (with_ridge(DenseCovariance(cov), a, n, len(cov)).matrix for a in ridges)
        tol, x = best.hyper.tol, best.precision
        pilot = solve_pilot(first, lam0, tol=tol, max_steps=max_steps, start=best.pilot.estimate.T)
        weights = adaptive_weights(pilot.precision, offset, power)
        # A repaired estimate is no solution of (2.1), which is then not solved at all.
        bare_tol = jnp.where(best.repaired & (len(cov) <= LARGEST_PROJECTED), jnp.inf, tol)
        bare = solve_sgm(
            second, lam1, weights, tol=bare_tol, max_steps=max_steps, start=x
        ).precision

        def repaired() -> Array:
            if len(cov) > LARGEST_PROJECTED:
                return bare + safety_lift(second, bare) * jnp.eye(len(cov), dtype=cov.dtype)
            floor = 1 / eigh(second)[0][-1]
            floor += lax.stop_gradient(best.floor - floor)
            own = jnp.where(best.repaired, tol, jnp.inf)
            return solve_definite(
                second, lam1, weights, floor, tol=own, max_steps=max_steps, start=x
            ).precision

        final = when(best.repaired, repaired, bare)
        return fail_derivative(final, best.status <= Status.ROUNDING.value)

    tangent = jax.jvp(estimate, primals[:-1], tangents[:-1])[1]
    return _at_chosen_penalties(max_steps, *primals), tangent
