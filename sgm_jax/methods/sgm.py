"""The simple graph maker of Yin, Song and Zou: both stages, at given penalties."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sgm_jax.methods import arguments
from sgm_jax.methods.pilot import solve_pilot
from sgm_jax.methods.symmetric import solve_sgm
from sgm_jax.methods.weights import adaptive_weights, default_offset
from sgm_jax.solver.batching import when
from sgm_jax.solver.covariance import Covariance, DenseCovariance
from sgm_jax.solver.implicit import fail_derivative, replaced
from sgm_jax.solver.penalty import weigh
from sgm_jax.solver.solution import Report, Solution, Status
from sgm_jax.solver.spectrum import eigh, exceeds, top_eigenvalue_bound
from sgm_jax.solver.trees import numpy_for

# The paper's a.
PAPER_RIDGE = 0.05
# The true precision matrix has no eigenvalue below a floor of 1 / (the covariance's largest).
# Sampling error alone takes an estimate a little below that, so it is safe down to this share.
SAFE_SHARE = 0.5


def noise_level(n: Array | float, p: Array | int) -> Array:
    """`sqrt(log p / n)`: the unit of the ridge, and about the size of a good lam0."""
    xp = numpy_for(n)
    return xp.sqrt(xp.log(xp.asarray(p, xp.result_type(n, 1.0))) / n)


def standardise(cov: Array) -> tuple[Array, Array]:
    """The correlation matrix, and what `cov` was divided by. A constant is an isolated variable."""
    constant = jnp.diagonal(cov) < jnp.finfo(cov.dtype).tiny
    deviation = jnp.sqrt(jnp.where(constant, 1, jnp.diagonal(cov)))
    scale, identity = jnp.outer(deviation, deviation), jnp.eye(len(cov), dtype=cov.dtype)
    return jnp.where(constant[:, None] | constant[None], identity, cov / scale), scale


def with_ridge(cov: Covariance, ridge: Array, n: Array, p: Array | int) -> Covariance:
    """The paper's `cov + a sqrt(log p / n) I`."""
    return cov.plus(ridge * noise_level(n, p))


class Stages(NamedTuple):
    """What the two stages need besides their penalties, on the correlation scale.

    Attributes:
        pilot_cov, cov: The ridged correlations of (2.2) and of (2.1).
        scale: What the covariance was divided by.
        valid: If false, the rest are harmless stand-ins.
    """

    pilot_cov: Array
    cov: Array
    offset: Array
    power: Array
    scale: Array
    valid: Array


def is_covariance(cov: Array) -> Array:
    return jnp.all(jnp.isfinite(cov)) & jnp.all(jnp.diagonal(cov) >= 0)


def on_correlation_scale(
    cov: ArrayLike, n: ArrayLike, ridge: ArrayLike, pilot_ridge: ArrayLike | None, power: ArrayLike
) -> Stages:
    cov = arguments.covariance(cov)
    given = n, ridge, ridge if pilot_ridge is None else pilot_ridge, power
    numbers = jnp.stack([arguments.scalar(number, cov) for number in given])
    valid = is_covariance(cov) & jnp.all(jnp.isfinite(numbers) & (numbers >= 0)) & (numbers[0] > 0)
    cov, (n, ridge, pilot_ridge, power) = arguments.harmless(valid, cov, numbers)
    correlation, scale = standardise(cov)
    sample, p = DenseCovariance(correlation), len(cov)
    first, second = (with_ridge(sample, a, n, p).matrix for a in (pilot_ridge, ridge))
    return Stages(first, second, default_offset(n, p), power, scale, valid)


def _usable(solution: Solution) -> Array:
    """The estimate, or a stand-in for the NaN of an invalid solve."""
    return arguments.harmless(solution.status != Status.INVALID.value, solution.precision)[0]


def weights_after(stages: Stages, pilot: Solution) -> Array:
    return adaptive_weights(_usable(pilot), stages.offset, stages.power)


def second_stage(
    stages: Stages,
    weights: Array,
    lam: ArrayLike,
    start: Array,
    tol: ArrayLike | None,
    max_steps: int,
    width: int | None,
) -> Solution:
    """(2.1). `lam` is a scalar, or has one penalty for each pair."""
    if jnp.ndim(lam):
        lams = arguments.matrix("lam1", lam, weights)
        valid = jnp.all(lams >= 0)
        weights = weigh(weights, replaced(lams, valid, jnp.ones_like(lams)))
        lam, weights = jnp.where(valid, 1, -1), jnp.fill_diagonal(weights, 0, inplace=False)
    return solve_sgm(
        stages.cov, lam, weights, tol=tol, max_steps=max_steps, start=start, width=width
    )


def safety_lift(cov: Array, x: Array) -> Array:
    """What to add to an estimate's diagonal. It is 0 if that is safe, and continuous in x.

    An indefinite estimate is raised to the floor, and a nearly singular one part of the way.
    """

    def exactly() -> Array:
        floor, least = 1 / eigh(cov)[0][-1], eigh(x)[0][0]
        return jnp.maximum(floor - jnp.maximum(least, least / SAFE_SHARE), 0)

    # Most estimates are shown to be safe by one Cholesky factor.
    fixed_cov, fixed = lax.stop_gradient((cov, x))
    safe = exceeds(fixed, SAFE_SHARE / top_eigenvalue_bound(fixed_cov))
    return when(~safe, exactly, jnp.zeros((), x.dtype))


def both_stages(stages: Stages, pilot: Solution, final: Solution, repair: bool) -> Solution:
    """The estimate in the data's units, with the worse status and residual of the two."""
    status = jnp.maximum(pilot.status, final.status)
    report = Report(status, pilot.steps + final.steps, jnp.maximum(pilot.residual, final.residual))
    x = _usable(final)
    lift = safety_lift(stages.cov, x) if repair else jnp.zeros((), x.dtype)
    precision = (x + lift * jnp.eye(len(x), dtype=x.dtype)) / stages.scale
    valid = stages.valid & (status != Status.INVALID.value)
    solution = arguments.solution(fail_derivative(precision, report.solved), report, valid)
    return solution._replace(repaired=valid & (lift > 0))


@partial(jax.jit, static_argnames=("repair", "max_steps", "width"))
@arguments.batched(cov=2, n=0, lam0=0, lam1=None, ridge=0, pilot_ridge=0, power=0, tol=0, start=2)
def sgm(
    cov: ArrayLike,
    n: ArrayLike,
    lam0: ArrayLike,
    lam1: ArrayLike,
    *,
    ridge: ArrayLike = PAPER_RIDGE,
    pilot_ridge: ArrayLike | None = None,
    power: ArrayLike = 1,
    repair: bool = True,
    tol: ArrayLike | None = None,
    max_steps: int = arguments.MAX_STEPS,
    start: ArrayLike | None = None,
    width: int | None = None,
) -> Solution:
    """Standardise `cov`, add the ridge, solve (2.2) and then (2.1), and scale back.

    Args:
        cov: A (p, p) sample covariance. A variable with no variance becomes an isolated node.
        n: The number of rows behind it.
        lam0: The pilot's penalty, on the correlation scale.
        lam1: The second stage's: a scalar, or (p, p) for a penalty on each pair.
        ridge: The paper's a. `a * sqrt(log p / n)` is added to the diagonal.
        pilot_ridge: The pilot's own a. By default, `ridge`.
        power: The power of the adaptive weights.
        repair: Add to the diagonal of an estimate that is not safely positive definite, which keeps
            its zeros. If false, the result is the bare (2.1).
        start: An earlier result's `precision`, from which both stages start.
        tol, max_steps, width: As for `solve_pilot`.

    Returns:
        The estimate in the units of `cov`, with the worse status and residual of the two stages.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", Section 2.

    >>> cov = jnp.array([[4.0, 1.0, 0.5], [1.0, 1.0, 0.5], [0.5, 0.5, 1.0]])
    >>> print((sgm(cov, 100, 0.1, 0.01).precision != 0).astype(int))
    [[1 1 0]
     [1 1 1]
     [0 1 1]]
    """
    stages = on_correlation_scale(cov, n, ridge, pilot_ridge, power)
    if start is not None:
        start = arguments.matrix("start", start, stages.cov) * stages.scale
    pilot = solve_pilot(
        stages.pilot_cov, lam0, tol=tol, max_steps=max_steps, start=start, width=width
    )
    start = pilot.precision if start is None else start
    final = second_stage(stages, weights_after(stages, pilot), lam1, start, tol, max_steps, width)
    return both_stages(stages, pilot, final, repair)
