"""The FISTA loop, which solves every penalised quadratic problem in the package.

A run is a stretch of steps that update the gradient. `minimise` recomputes it after each run.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver import loops
from sgm_jax.solver.batching import anywhere, when, while_running
from sgm_jax.solver.hessians import Columnwise, Hessian
from sgm_jax.solver.penalty import soft_threshold, violation
from sgm_jax.solver.products import FEWEST_ROWS
from sgm_jax.solver.schedule import current
from sgm_jax.solver.solution import Report, Status, largest, set_status, worsen_status
from sgm_jax.solver.trees import tree_where

# The step is 1 / (lipschitz * diagonal). The constant follows the curvature that the steps meet,
# which on a sparse support is far below the top eigenvalue, and seldom above this first guess.
FIRST_LIPSCHITZ = 1.8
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
# A run on rough products ends after this many steps, or once it has cut the residual to this
# share, which is about as far as 8 bits allow.
ROUGH_STEPS, ROUGH_REACH = 96, 1 / 200
# If it has not cut the residual to this share, exact products take over.
ROUGH_PROGRESS = 1 / 2
# On the paper's models, all but one column in this many are done in half of the slowest's steps.
STRAGGLERS = 6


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
    """`x` and `gradient` lack the last move, which the next step adds as it passes over them."""

    x: Array
    gradient: Array
    move: Array
    hessian_move: Array
    accepted: Array
    momentum: Array
    lipschitz: Array
    decay: Array
    steps: Array
    running: Array

    def point(self) -> tuple[Array, Array]:
        """The current x and its gradient."""
        move = jnp.where(self.accepted, self.move.astype(self.x.dtype), 0)
        change = jnp.where(self.accepted, self.hessian_move.astype(self.x.dtype), 0)
        x = self.x + move
        if self.move.dtype != x.dtype:
            # A move to zero was rounded too, and must still end there.
            x = jnp.where(jnp.abs(x) < float(jnp.finfo(self.move.dtype).eps) * jnp.abs(move), 0, x)
        return x, self.gradient + change


def _step(hessian: Hessian, penalty: Array, run: _Run) -> _Run:
    """One step, at the cost of one product.

    Momentum is 1, not Nesterov's slowly rising sequence, and restarts when it opposes the descent
    (the greedy FISTA of Liang, Luo and Schoenlieb, 2022). The loss is quadratic, so the product
    with the move gives both the next gradient and the exact curvature along the step. A step that
    met too much curvature is not taken.
    """
    (x, gradient), metric = run.point(), hessian.diagonal
    carried = run.momentum * run.move.astype(x.dtype)
    hessian_carried = run.momentum * run.hessian_move.astype(x.dtype)
    size = (1 / run.lipschitz) * (1 / metric)
    ahead = x + carried - size * (gradient + hessian_carried)
    move = (soft_threshold(ahead, size * penalty) - x).astype(run.move.dtype)
    hessian_move = hessian.times(move)

    descent = move.astype(x.dtype) - carried
    length = hessian.inner(metric * descent, descent)
    bend = hessian.inner(descent, hessian_move.astype(x.dtype) - hessian_carried)
    curvature = jnp.where(length > 0, bend / jnp.where(length > 0, length, 1), run.lipschitz)
    safe = curvature <= STABLE_CURVATURE * run.lipschitz
    keep_momentum = hessian.inner(metric * descent, move.astype(x.dtype)) > 0
    return run._replace(
        x=x,
        gradient=gradient,
        move=move,
        hessian_move=hessian_move,
        accepted=safe & run.running,
        momentum=(safe & keep_momentum).astype(x.dtype),
        lipschitz=jnp.where(
            safe,
            jnp.maximum((1 - run.decay) * run.lipschitz, curvature),
            LIPSCHITZ_BACKOFF * curvature,
        ),
        decay=jnp.where(safe, run.decay, SLOWING * run.decay),
    )


def _is_open(violations: Array, tol: Array, stragglers: int) -> Array:
    """Whether more rows than `stragglers` have a violation above `tol`."""
    if not stragglers:
        return jnp.any(violations > tol)
    return jnp.count_nonzero(jnp.max(violations, axis=1) > tol) > stragglers


def _advance(
    steps: int, unroll: int, stragglers: int, given: tuple[Hessian, Array, Array, Array], run: _Run
) -> _Run:
    """Take some steps, and then see whether more are needed."""
    hessian, penalty, tol, budget = given
    run = loops.fori_loop(steps, lambda _, run: _step(hessian, penalty, run), run, unroll=unroll)
    taken = run.steps + jnp.where(run.running, steps, 0)
    x, gradient = run.point()
    running = run.running & _is_open(violation(x, gradient, penalty), tol, stragglers)
    running &= (taken < budget) & jnp.all(jnp.isfinite(run.lipschitz))
    return run._replace(steps=taken, running=running)


def descend(
    problem: Lasso, x: Array, gradient: Array, tol: Array, budget: Array, dtype: Any = None
) -> tuple[Array, Array]:
    """One run of steps from x, with products in `dtype`. Returns the last point and the steps.

    Among independent columns a few take twice the steps of the rest, so those finish on their own.
    """
    hessian: Any = problem.hessian
    hessian = hessian._replace(cov=hessian.cov.astype(dtype or x.dtype))
    tol, budget, schedule = RUN_MARGIN * tol, jnp.minimum(budget, STEPS_PER_RUN), current()
    sheds = isinstance(hessian, Columnwise) and hessian.cov.ndim == 2
    sheds = sheds and len(x) > schedule.sheds_above
    stragglers = max(len(x) // STRAGGLERS, FEWEST_ROWS) if sheds else 0

    def go_on(run: _Run, violations: Array, penalty: Array, stragglers: int) -> _Run:
        running = _is_open(violations, tol, stragglers) & (run.steps < budget)
        advance = partial(_advance, schedule.steps_per_check, schedule.unroll, stragglers)
        given = hessian, penalty, tol, budget
        return while_running(advance, given, run._replace(running=running))

    still, zero = jnp.zeros_like(x, dtype), jnp.zeros_like(hessian.inner(x, x))
    run = _Run(
        x,
        gradient,
        move=still,
        hessian_move=still,
        accepted=zero > 0,
        momentum=zero,
        lipschitz=zero + FIRST_LIPSCHITZ,
        decay=zero + FIRST_DECAY,
        steps=jnp.int32(0),
        running=jnp.array(True),
    )
    run = go_on(run, violation(x, gradient, problem.penalty), problem.penalty, stragglers)
    x, gradient = run.point()
    if not stragglers:
        return x, run.steps
    worst = jnp.max(violation(x, gradient, problem.penalty), axis=1, keepdims=True)
    chosen = lax.top_k(worst[:, 0], stragglers)[1]
    whole = run, worst, problem.penalty
    run, worst, penalty = jax.tree.map(lambda rows: rows[chosen] if rows.ndim else rows, whole)
    run = go_on(run, worst, penalty, 0)
    return x.at[chosen].set(run.point()[0], unique_indices=True), run.steps


def rounding_floor(terms: Array) -> Array:
    """The residual below which a gradient that sums these terms cannot be trusted."""
    return ROUNDING_ULPS * float(jnp.finfo(terms.dtype).eps) * largest(abs(terms))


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
    """An unfinished solve has the status that it would end with if it were stopped now."""
    return (report.status == Status.STEP_LIMIT.value) & (report.steps < max_steps)


def unstarted(dtype: jnp.dtype) -> Report:
    return Report(jnp.int32(Status.STEP_LIMIT.value), jnp.int32(0), jnp.array(jnp.inf, dtype))


def _rough_runs(
    problem: Lasso, x: Array, gradient: Array, tol: Array, max_steps: Array | int, dtype: str
) -> tuple[Array, Array, Report]:
    """Descend on rough products for as long as that pays. Each run ends on an exact gradient."""

    def residual(x: Array, gradient: Array) -> Array:
        return largest(violation(x, gradient, problem.penalty))

    def one_run(state: tuple[Array, Array, Report, Array]) -> tuple[Array, Array, Report, Array]:
        x, gradient, before, helping = state
        budget = jnp.where(helping, jnp.minimum(max_steps - before.steps, ROUGH_STEPS), 0)
        aim = jnp.maximum(tol, ROUGH_REACH * before.residual)
        x, steps = descend(problem, x, gradient, aim, budget, dtype)
        gradient = problem.gradient(x)
        report = set_status(residual(x, gradient), tol, before.steps + steps)
        progress = report.residual < ROUGH_PROGRESS * before.residual
        return x, gradient, report, helping & progress & can_improve(report, max_steps)

    first = set_status(residual(x, gradient), tol, jnp.int32(0))
    start = x, gradient, first, can_improve(first, max_steps)
    found, gradient, report, _ = loops.while_loop(lambda state: anywhere(state[3]), one_run, start)
    # Rounded, a nearly singular Hessian may be indefinite, and lead the steps astray.
    astray = report.residual > first.residual
    back = first._replace(steps=report.steps)
    return when(astray, lambda: (x, problem.gradient(x), back), (found, gradient, report))


def minimise(
    problem: Lasso,
    x: Array,
    tol: Array,
    max_steps: Array | int,
    descend: Callable[..., tuple[Array, Array]] = descend,
) -> tuple[Array, Report]:
    """Descend from x until the optimality conditions hold for a freshly computed gradient."""
    hessian, x = problem.hessian, jnp.where(jnp.isposinf(problem.penalty), 0, x)

    def unbounded(x: Array, gradient: Array, floor: Array) -> Array:
        size = hessian.inner(x, hessian.diagonal * x)
        bend = hessian.inner(x, gradient + problem.linear)
        return jnp.any(runs_away(size, bend, floor) & (size > 0))

    def one_run(state: tuple[Array, Array, Array, Report]) -> tuple[Array, Array, Array, Report]:
        x, gradient, floor, before = state
        wanted = can_improve(before, max_steps)
        budget = jnp.where(wanted, max_steps - before.steps, 0)
        x, steps = descend(problem, x, gradient, jnp.maximum(tol, floor), budget)
        gradient = problem.gradient(x)
        residual = largest(violation(x, gradient, problem.penalty))
        floor = reachable(rounding_floor(hessian.diagonal * x), residual, before, steps)
        report = set_status_near_floor(residual, floor, tol, before.steps + jnp.maximum(steps, 1))
        report = worsen_status(report, unbounded(x, gradient, floor), Status.DIVERGED)
        return x, gradient, floor, tree_where(wanted, report, before)

    gradient, report = problem.gradient(x), unstarted(x.dtype)
    if (rough := current().rough) and x.dtype == jnp.float32:
        x, gradient, report = _rough_runs(problem, x, gradient, tol, max_steps, rough)
    start = x, gradient, jnp.zeros((), x.dtype), report
    x, _, _, report = loops.while_loop(
        lambda state: anywhere(can_improve(state[3], max_steps)), one_run, start
    )
    return x, report
