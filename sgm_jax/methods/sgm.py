"""The simple graph maker of Yin, Song and Zou: both stages, and paths of either."""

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
from sgm_jax.solver.covariance import Covariance, DenseCovariance
from sgm_jax.solver.implicit import fail_derivative
from sgm_jax.solver.penalty import weigh
from sgm_jax.solver.solution import Report, Solution, as_solution

# The paper's a.
PAPER_RIDGE = 0.05


def noise_level(n: Array | float, p: Array | int) -> Array:
    """`sqrt(log p / n)`: the unit of the ridge, and about the size of a good lam0."""
    return jnp.sqrt(jnp.log(jnp.asarray(p, jnp.result_type(n, 1.0))) / n)


class SecondStage(NamedTuple):
    """All that (2.1) needs but its penalty, on the correlation scale."""

    cov: Array
    weights: Array
    scale: Array
    pilot: Solution

    def solve(
        self, lam: ArrayLike, start: Array, tol: ArrayLike | None, max_steps: int, width: int | None
    ) -> Solution:
        """The estimate in the data's units, from a start on the correlation scale."""
        weights, first = self.weights, self.pilot
        if jnp.ndim(lam):
            weights = weigh(weights, arguments.matrix("lam1", lam, self.cov))
            lam, weights = 1, jnp.fill_diagonal(weights, 0, inplace=False)
        second = solve_sgm(
            self.cov, lam, weights, tol=tol, max_steps=max_steps, start=start, width=width
        )
        report = Report(
            jnp.maximum(first.status, second.status),
            first.steps + second.steps,
            jnp.maximum(first.residual, second.residual),
        )
        return as_solution(fail_derivative(second.precision / self.scale, first.converged), report)


def standardise(cov: Array) -> tuple[Array, Array]:
    """The correlation matrix, and what `cov` was divided by."""
    deviation = jnp.sqrt(jnp.diagonal(cov))
    scale = deviation[:, None] * deviation
    return cov / scale, scale


def with_ridge(cov: Covariance, ridge: Array, n: Array, p: Array | int) -> Covariance:
    """The paper's `cov + a sqrt(log p / n) I`."""
    return cov.plus(ridge * noise_level(n, p))


def after_pilot(
    cov: ArrayLike,
    n: ArrayLike,
    lam0: ArrayLike,
    ridge: ArrayLike,
    pilot_ridge: ArrayLike | None,
    power: ArrayLike,
    tol: ArrayLike | None,
    max_steps: int,
    width: int | None,
) -> SecondStage:
    cov = arguments.covariance(cov)
    n, power = arguments.scalar("n", n, cov), arguments.scalar("power", power, cov)
    ridge = arguments.scalar("ridge", ridge, cov)
    pilot_ridge = (
        ridge if pilot_ridge is None else arguments.scalar("pilot_ridge", pilot_ridge, cov)
    )
    correlation, scale = standardise(cov)
    valid = arguments.is_valid(cov, ridge, pilot_ridge, power)
    sample = DenseCovariance(jnp.where(valid, correlation, jnp.nan))
    first, second = (with_ridge(sample, a, n, len(cov)).matrix for a in (pilot_ridge, ridge))

    pilot = solve_pilot(first, lam0, tol=tol, max_steps=max_steps, width=width)
    weights = adaptive_weights(pilot.precision, default_offset(n, len(cov)), power)
    return SecondStage(second, weights, scale, pilot)


@partial(jax.jit, static_argnames=("max_steps", "width"))
def sgm(
    cov: ArrayLike,
    n: ArrayLike,
    lam0: ArrayLike,
    lam1: ArrayLike,
    *,
    ridge: ArrayLike = PAPER_RIDGE,
    pilot_ridge: ArrayLike | None = None,
    power: ArrayLike = 1,
    tol: ArrayLike | None = None,
    max_steps: int = arguments.MAX_STEPS,
    width: int | None = None,
) -> Solution:
    """Standardise `cov`, add the ridge, solve (2.2) and then (2.1), and scale back.

    Args:
        cov: A (p, p) sample covariance.
        n: The number of rows behind it.
        lam0: The pilot's penalty, on the correlation scale.
        lam1: The second stage's: a scalar, or (p, p) for a penalty on each pair.
        ridge: The paper's a. `a * sqrt(log p / n)` is added to the diagonal.
        pilot_ridge: The pilot's own a. By default, `ridge`.
        power: The power of the adaptive weights.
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
    stage = after_pilot(cov, n, lam0, ridge, pilot_ridge, power, tol, max_steps, width)
    return stage.solve(lam1, stage.pilot.precision, tol, max_steps, width)


@partial(jax.jit, static_argnames=("max_steps", "width"))
def solve_path(
    cov: ArrayLike,
    lams: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    tol: ArrayLike | None = None,
    max_steps: int = arguments.MAX_STEPS,
    width: int | None = None,
) -> Solution:
    """`solve_pilot`, or `solve_sgm` if given weights, for each of a vector of penalties.

    The penalties may come in any order. They are solved from the largest down, each from the last
    converged solution. Every field of the result has a leading axis in the order of `lams`.

    Args:
        cov, tol, max_steps, width: As for `solve_pilot`.
        lams: A vector of penalties.
        weights: Those of `solve_sgm`, or None for the pilot.

    Returns:
        The estimates, and how their solves ended.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", Remark 2.

    >>> cov = jnp.array([[1.0, 0.5], [0.5, 1.0]])
    >>> print(solve_path(cov, jnp.array([0.1, 0.6])).precision[:, 0, 1].round(2))
    [-0.47  0.  ]
    """
    cov = arguments.covariance(cov)
    lams = jnp.asarray(lams, cov.dtype)
    if lams.ndim != 1:
        raise ValueError(f"lams must be a vector, not {lams.shape}")

    def solve(start: Array, lam: Array) -> tuple[Array, Solution]:
        solver = solve_pilot if weights is None else partial(solve_sgm, weights=weights)
        solution = solver(cov, lam, tol=tol, max_steps=max_steps, start=start, width=width)
        return lax.stop_gradient(jnp.where(solution.converged, solution.precision, start)), solution

    order = jnp.argsort(-lams)
    _, solutions = lax.scan(solve, lax.stop_gradient(jnp.diag(1 / jnp.diagonal(cov))), lams[order])
    return jax.tree.map(lambda field: field[jnp.argsort(order)], solutions)
