"""Solutions at many penalties, each started from the one before."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sgm_jax.methods import arguments
from sgm_jax.methods.glasso import solve_glasso
from sgm_jax.methods.pilot import pilot_from, pilot_start
from sgm_jax.methods.sgm import PAPER_RIDGE, both_stages, on_correlation_scale, weights_after
from sgm_jax.methods.symmetric import solve_sgm
from sgm_jax.solver.line import Line, extended, open_line, start_at
from sgm_jax.solver.loops import alike
from sgm_jax.solver.solution import Solution
from sgm_jax.solver.trees import tree_where


def _down(
    solve: Callable[[Array, Any], tuple[Solution, Any]],
    lams: Array,
    start: Any,
    linear: bool = True,
) -> Solution:
    """Solve from the largest penalty down. The results are in the order of `lams`.

    Args:
        solve: From a penalty and a state, to the solution and the state at it.
        linear: The path is piecewise linear, so a solve starts on the line through the last two.
    """

    def step(line: Line, lam: Array) -> tuple[Line, Solution]:
        fixed = lax.stop_gradient(lam)
        solution, state = solve(lam, start_at(line, fixed))
        sound = solution.converged
        found = tree_where(sound, lax.stop_gradient(state), line[0])
        return extended(line, found, jnp.where(sound, fixed, 0), sound & linear), solution

    order, line = jnp.argsort(-lams), alike(open_line(lax.stop_gradient(start)), lams)
    _, solutions = lax.scan(step, line, lams[order])
    return jax.tree.map(lambda field: field[jnp.argsort(order)], solutions)


def _empty_graph(cov: Array) -> Array:
    return jnp.diag(1 / jnp.diagonal(cov))


@partial(jax.jit, static_argnames=("max_steps", "width"))
@arguments.batched(cov=2, lams=1, weights=2, tol=0)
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

    Args:
        cov, tol, max_steps, width: As for `solve_pilot`.
        lams: A vector of penalties, in any order.
        weights: Those of `solve_sgm`, or None for the pilot.

    Returns:
        The estimates and how their solves ended, along an axis in the order of `lams`.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", Remark 2.

    >>> cov = jnp.array([[1.0, 0.5], [0.5, 1.0]])
    >>> print(solve_path(cov, jnp.array([0.1, 0.6])).precision[:, 0, 1].round(2))
    [-0.47  0.  ]
    """
    cov = arguments.covariance(cov)

    def pilot(lam: Array, state: Any) -> tuple[Solution, Any]:
        solution, state = pilot_from(state, cov, lam, tol, max_steps)
        return arguments.failing_with(solution, (cov, lam)), state

    def symmetric(lam: Array, start: Array) -> tuple[Solution, Array]:
        solution = solve_sgm(
            cov, lam, weights, tol=tol, max_steps=max_steps, start=start, width=width
        )
        return solution, solution.precision

    lams = arguments.vector("lams", lams, cov)
    if weights is None:
        return _down(pilot, lams, pilot_start(cov, None, width))
    return _down(symmetric, lams, _empty_graph(cov))


@partial(jax.jit, static_argnames="max_steps")
@arguments.batched(cov=2, lams=1, weights=2, tol=0)
def glasso_path(
    cov: ArrayLike,
    lams: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    tol: ArrayLike | None = None,
    max_steps: int = arguments.MAX_STEPS,
) -> Solution:
    """`solve_glasso`, for each of a vector of penalties.

    Args:
        cov, weights, tol, max_steps: As for `solve_glasso`.
        lams: A vector of penalties, in any order.

    Returns:
        The estimates and how their solves ended, along an axis in the order of `lams`.

    Reference:
        Friedman, Hastie and Tibshirani (2008), "Sparse inverse covariance estimation with the
        graphical lasso".

    >>> cov = jnp.array([[1.0, 0.5], [0.5, 1.0]])
    >>> print(glasso_path(cov, jnp.array([0.1, 0.6])).precision[:, 0, 1].round(2))
    [-0.48  0.  ]
    """
    cov = arguments.covariance(cov)

    def solve(lam: Array, start: Array) -> tuple[Solution, Array]:
        solution = solve_glasso(cov, lam, weights, tol=tol, max_steps=max_steps, start=start)
        return solution, solution.precision

    return _down(solve, arguments.vector("lams", lams, cov), _empty_graph(cov), linear=False)


@partial(jax.jit, static_argnames=("repair", "max_steps", "width"))
@arguments.batched(cov=2, n=0, lam0s=1, lam1s=1, ridge=0, pilot_ridge=0, power=0, tol=0)
def sgm_grid(
    cov: ArrayLike,
    n: ArrayLike,
    lam0s: ArrayLike,
    lam1s: ArrayLike,
    *,
    ridge: ArrayLike = PAPER_RIDGE,
    pilot_ridge: ArrayLike | None = None,
    power: ArrayLike = 1,
    repair: bool = True,
    tol: ArrayLike | None = None,
    max_steps: int = arguments.MAX_STEPS,
    width: int | None = None,
) -> Solution:
    """`sgm` at every pair of two vectors of penalties, with warm starts.

    Args:
        cov, n, ridge, pilot_ridge, power, repair, tol, max_steps, width: As for `sgm`.
        lam0s, lam1s: Vectors of penalties, in any order.

    Returns:
        The estimates and how their solves ended. `precision` is (lam0s, lam1s, p, p).

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", Remark 2.

    >>> cov = jnp.array([[1.0, 0.5], [0.5, 1.0]])
    >>> sgm_grid(cov, 100, jnp.array([0.1, 0.2]), jnp.array([0.01, 0.1, 1.0])).converged.shape
    (2, 3)
    """
    stages = on_correlation_scale(cov, n, ridge, pilot_ridge, power)
    lam1s = arguments.vector("lam1s", lam1s, stages.cov)
    lam0s = arguments.vector("lam0s", lam0s, stages.cov)
    pilots = solve_path(stages.pilot_cov, lam0s, tol=tol, max_steps=max_steps, width=width)

    def after(pilot: Solution) -> Solution:
        weights = weights_after(stages, pilot)
        finals = solve_path(stages.cov, lam1s, weights, tol=tol, max_steps=max_steps, width=width)
        return lax.map(lambda final: both_stages(stages, pilot, final, repair), finals)

    grid: Solution = lax.map(after, pilots)
    return grid
