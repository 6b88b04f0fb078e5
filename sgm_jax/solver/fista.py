"""The FISTA loop, which solves every penalised quadratic problem in the package."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.hessians import Hessian
from sgm_jax.solver.penalty import soft_threshold, violation
from sgm_jax.solver.schedule import current
from sgm_jax.solver.solution import Report, Status, largest, set_status, worsen_status

# The step is 1 / (lipschitz * diagonal). The constant follows the curvature that the steps meet,
# which on a sparse support is far below the top eigenvalue, and seldom above this first guess.
FIRST_LIPSCHITZ = 1.5
# It decays by this share at each step. A step that is taken back costs the momentum, which an
# ill-conditioned problem needs long to build, so each one slows the decay by the second factor.
FIRST_DECAY, SLOWING = 0.03, 0.6
# After a step is taken back, the constant is set this far above the curvature that it met.
LIPSCHITZ_BACKOFF = 1.2
# With full momentum, a quadratic is stable while curvature / lipschitz stays below 4 / 3.
STABLE_CURVATURE = 1.3
# The gradient is updated, not recomputed, so it drifts. A run ends after this many steps, and
# aims a little below the tolerance, before the gradient is recomputed.
STEPS_PER_RUN = 500
RUN_MARGIN = 0.9
# The residual that rounding alone can leave, in units of the largest term of the gradient.
ROUNDING_ULPS = 4
# Under a common factor the steps are this many times shorter than the diagonal alone allows, and
# rounding swallows them that much sooner. A whole run without progress shows that.
STALL_REACH = 100
# A solution so large that rounding hides this residual is running away, if the curvature along it
# is within this many roundings of zero. Otherwise the Hessian is only nearly singular.
RUNAWAY_FLOOR, FLAT_ULPS = 1e-2, 16


class Lasso(NamedTuple):
    """Minimise `<x, hessian x> / 2 - <linear, x> + <penalty, |x|>`."""

    hessian: Hessian
    linear: Array
    penalty: Array

    def gradient(self, x: Array) -> Array:
        return self.hessian.times(x) - self.linear

    def hessian_at(self, x: Array) -> Hessian:
        return self.hessian


class _Run(NamedTuple):
    x: Array
    gradient: Array
    move: Array
    hessian_move: Array
    momentum: Array
    lipschitz: Array
    decay: Array


def _step(problem: Lasso, metric: Array, run: _Run) -> _Run:
    """One step, at the cost of one product.

    Momentum is 1, not Nesterov's slowly rising sequence, and restarts when it opposes the descent
    (the greedy FISTA of Liang, Luo and Schoenlieb, 2022). The loss is quadratic, so the product
    with the move gives both the next gradient and the exact curvature along the step. A step that
    met too much curvature is taken back.
    """
    hessian = problem.hessian
    carried, hessian_carried = run.momentum * run.move, run.momentum * run.hessian_move
    size = (1 / run.lipschitz) * (1 / metric)
    ahead = run.x + carried - size * (run.gradient + hessian_carried)
    move = soft_threshold(ahead, size * problem.penalty) - run.x
    hessian_move = hessian.times(move)

    descent = move - carried
    length = hessian.inner(metric * descent, descent)
    bend = hessian.inner(descent, hessian_move - hessian_carried)
    curvature = jnp.where(length > 0, bend / jnp.where(length > 0, length, 1), run.lipschitz)
    safe = curvature <= STABLE_CURVATURE * run.lipschitz
    keep_momentum = hessian.inner(metric * descent, move) > 0
    return _Run(
        x=run.x + jnp.where(safe, move, 0),
        gradient=run.gradient + jnp.where(safe, hessian_move, 0),
        move=move,
        hessian_move=hessian_move,
        momentum=(safe & keep_momentum).astype(move.dtype),
        lipschitz=jnp.where(
            safe,
            jnp.maximum((1 - run.decay) * run.lipschitz, curvature),
            LIPSCHITZ_BACKOFF * curvature,
        ),
        decay=jnp.where(safe, run.decay, SLOWING * run.decay),
    )


def descend(
    problem: Lasso, x: Array, gradient: Array, tol: Array, budget: Array
) -> tuple[Array, Array]:
    """One run of steps from x. Returns the last point and the number of steps."""
    metric = problem.hessian.diagonal
    steps_per_check = current().steps_per_check

    def unfinished(state: tuple[_Run, Array]) -> Array:
        run, steps = state
        open_ended = jnp.any(violation(run.x, run.gradient, problem.penalty) > RUN_MARGIN * tol)
        open_ended &= jnp.all(jnp.isfinite(run.lipschitz))
        return open_ended & (steps < jnp.minimum(budget, STEPS_PER_RUN))

    def advance(state: tuple[_Run, Array]) -> tuple[_Run, Array]:
        run = lax.fori_loop(
            0, steps_per_check, lambda _, run: _step(problem, metric, run), state[0]
        )
        return run, state[1] + steps_per_check

    still, rest = jnp.zeros_like(x), jnp.zeros_like(problem.hessian.inner(x, x))
    start = _Run(x, gradient, still, still, rest, rest + FIRST_LIPSCHITZ, rest + FIRST_DECAY)
    run, steps = lax.while_loop(unfinished, advance, (start, jnp.int32(0)))
    return run.x, steps


Descent = Callable[[Lasso, Array, Array, Array, Array], tuple[Array, Array]]


def rounding_floor(terms: Array) -> Array:
    """The residual below which a gradient that sums these terms cannot be trusted."""
    return ROUNDING_ULPS * float(jnp.finfo(terms.dtype).eps) * largest(jnp.abs(terms))


def set_status_near_floor(residual: Array, floor: Array, tol: Array, steps: Array) -> Report:
    """`set_status`, telling a solve that rounding stopped from one that ran out of steps."""
    report = set_status(residual, tol, steps)
    stalled = (residual > tol) & (residual <= floor)
    return report._replace(status=jnp.where(stalled, Status.ROUNDING.value, report.status))


def runs_away(size: Array, bend: Array, floor: Array) -> Array:
    """Whether the objective is unbounded along x, from `<x, diagonal x>` and `<x, hessian x>`."""
    return (floor > RUNAWAY_FLOOR) & ~(bend > FLAT_ULPS * float(jnp.finfo(size.dtype).eps) * size)


def reachable(floor: Array, residual: Array, before: Report, steps: Array) -> Array:
    """The rounding floor, or the residual at which a run of `steps` has stalled near it."""
    stalled = (steps >= STEPS_PER_RUN) & (residual > before.residual / 2)
    near = residual < jnp.minimum(STALL_REACH * floor, RUNAWAY_FLOOR)
    return jnp.where(stalled & near, jnp.maximum(residual, floor), floor)


def can_improve(report: Report, max_steps: Array | int) -> Array:
    return (report.status == Status.STEP_LIMIT.value) & (report.steps < max_steps)


def unstarted(dtype: jnp.dtype) -> Report:
    return Report(jnp.int32(Status.STEP_LIMIT.value), jnp.int32(0), jnp.array(jnp.inf, dtype))


def minimise(
    problem: Lasso, x: Array, tol: Array, max_steps: Array | int, descend: Descent = descend
) -> tuple[Array, Report]:
    """Descend from x until the optimality conditions hold for a freshly computed gradient."""
    x = jnp.where(jnp.isposinf(problem.penalty), 0, x)

    def run(state: tuple[Array, Array, Array, Report]) -> tuple[Array, Array, Array, Report]:
        x, gradient, floor, report = state
        x, steps = descend(problem, x, gradient, jnp.maximum(tol, floor), max_steps - report.steps)
        gradient = problem.gradient(x)
        residual = largest(violation(x, gradient, problem.penalty))
        floor = reachable(rounding_floor(problem.hessian.diagonal * x), residual, report, steps)
        report = set_status_near_floor(residual, floor, tol, report.steps + jnp.maximum(steps, 1))
        hessian = problem.hessian
        size, bend = (
            hessian.inner(x, hessian.diagonal * x),
            hessian.inner(x, gradient + problem.linear),
        )
        unbounded = jnp.any(runs_away(size, bend, floor) & (size > 0))
        return x, gradient, floor, worsen_status(report, unbounded, Status.DIVERGED)

    start = x, problem.gradient(x), jnp.zeros((), x.dtype), unstarted(x.dtype)
    x, _, _, report = lax.while_loop(lambda state: can_improve(state[3], max_steps), run, start)
    return x, report
