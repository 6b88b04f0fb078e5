"""Independent columns, each solved on a small set of entries that grows until it is enough.

A round has two halves. Each unfinished column is solved on its support and its strongest
candidates, in a tile of columns of like width. Then its whole gradient is computed, which tests
the optimality conditions over all entries and names the next candidates.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sgm_jax.solver import loops
from sgm_jax.solver.batching import when
from sgm_jax.solver.candidates import BUCKETS, row_maxima, strongest
from sgm_jax.solver.column_lassos import ColumnLassos
from sgm_jax.solver.columns import Columns, pick, place, running_count
from sgm_jax.solver.fista import (
    RUNAWAY_FLOOR,
    can_improve,
    descend,
    reachable,
    rounding_floor,
    runs_away,
    set_status_near_floor,
    unstarted,
)
from sgm_jax.solver.hessians import row_inner
from sgm_jax.solver.penalty import weigh
from sgm_jax.solver.schedule import current, unfused
from sgm_jax.solver.solution import Report, Status, largest, worsen_status
from sgm_jax.solver.tiles import over_tiles, product_size, tile_size

# One step down a path, about two entries join a column for each that violates at first. Under a
# common factor nearly all violate and few join, so a column at most doubles, or takes in 24.
GROWTH, LEAST_GROWTH = 2, 24


class WorkingSet(NamedTuple):
    """Some columns in the course of a solve. Every array has one row for each.

    Attributes:
        columns: The support in the leading slots, and then the candidates, strongest first.
        size: The slots of the support, which always holds the diagonal.
        score: (m, BUCKETS) About the lams below which the candidates violate their conditions.
            These are only counted, and are in no order.
    """

    columns: Columns
    size: Array
    score: Array


def open_working_set(columns: Columns) -> WorkingSet:
    """Start from columns whose used slots come first."""
    size = jnp.sum(columns.used, axis=1, dtype=jnp.int32)
    return WorkingSet(columns, size, jnp.zeros((len(size), BUCKETS), columns.value.dtype))


def _solve_tile(
    problem: ColumnLassos,
    lam: Array,
    tol: Array,
    budget: Array,
    width: int,
    rows: Array,
    so_far: tuple[Columns, Array, Array],
) -> tuple[Columns, Array, Array]:
    """Descend on the leading `width` slots of these rows, and move their zeros to the back.

    With the columns go the most steps of any tile, and the largest residual that rounding alone
    can leave. That is infinite if a column is unbounded below.
    """
    columns, most_steps, floor = so_far
    tile = Columns(*(pick(part, rows, slice(width)) for part in columns))
    lasso = problem.restrict(tile, lam)
    x = jnp.where(jnp.isposinf(lasso.penalty), 0, tile.value)
    x, steps = descend(lasso, x, lasso.gradient(x), tol, budget)

    terms = lasso.hessian.diagonal * x
    own = rounding_floor(terms)

    def unbounded() -> Array:
        size, bend = row_inner(x, terms), row_inner(x, lasso.hessian.times(x))
        return jnp.where(jnp.any(runs_away(size, bend, own) & (size > 0)), jnp.inf, own)

    # A regression is always bounded.
    noise = own if problem.regress else when(own > RUNAWAY_FLOOR, unbounded, own)

    slots = jnp.arange(width, dtype=jnp.int32)
    keep = (x != 0) | (slots == 0)
    count = running_count(keep)
    moved = jnp.where(keep, count - 1, width - 1 - slots + count)
    position = rows[:, None] * columns.index.shape[1] + moved
    index, value = (
        place(whole.ravel(), position.ravel(), part.ravel()).reshape(whole.shape)
        for whole, part in zip(columns, (tile.index, x), strict=True)
    )
    return Columns(index, value), jnp.maximum(most_steps, steps), jnp.maximum(floor, noise)


def _check_tile(
    problem: ColumnLassos, lam: Array, tol: Array, rows: Array, so_far: tuple[WorkingSet, Array]
) -> tuple[WorkingSet, Array]:
    """Give these rows their next candidates, and their largest violations."""
    state, residuals = so_far
    tile = Columns(*(pick(part, rows) for part in state.columns))
    inside, slope = problem.violations(tile, lam)
    weights, column = problem.weights_of(tile), tile.index[:, :1]
    penalty = weigh(lam, weights)
    residual = jnp.maximum(inside, row_maxima(jnp.where(slope > penalty, slope - penalty, 0)))
    candidates, score = strongest(jnp.where(slope > tol, (slope - tol) / weights, 0), column)

    size = unfused(1 + jnp.sum(tile.value[:, 1:] != 0, axis=1, dtype=jnp.int32))
    index = place(state.columns.index, rows, tile.only(tile.value != 0).index)
    slots = size[:, None] + jnp.arange(BUCKETS, dtype=jnp.int32)
    index = index.at[jnp.repeat(rows, BUCKETS), slots.ravel()].set(
        candidates.ravel(), mode="drop", wrap_negative_indices=False
    )
    columns = Columns(index, state.columns.value)
    state = WorkingSet(columns, place(state.size, rows, size), place(state.score, rows, score))
    return state, place(residuals, rows, residual)


def minimise_columns(
    problem: ColumnLassos, lam: Array, state: WorkingSet, tol: Array, max_steps: int
) -> tuple[WorkingSet, Report]:
    """Solve the columns of `state`, starting from it."""
    count, widest = state.columns.index.shape
    widths = [*(width for width in current().widths if width < widest), widest]
    Round = tuple[WorkingSet, Array, Array, Report]

    def round_(carry: Round) -> Round:
        state, residuals, floor, report = carry
        aim, budget = jnp.maximum(tol, floor), max_steps - report.steps
        violators = jnp.sum(state.score > lam, axis=1, dtype=jnp.int32)
        growth = jnp.minimum(GROWTH * violators + GROWTH, jnp.maximum(state.size, LEAST_GROWTH))
        need = jnp.where(residuals > aim, jnp.minimum(state.size + growth, widest), 0)
        queue = jnp.argsort(need).astype(jnp.int32)
        ends = jnp.sum(need[:, None] <= jnp.array([0, *widths], jnp.int32), axis=0)

        solved = state.columns, jnp.int32(1), floor
        solve = partial(_solve_tile, problem, lam, aim, budget)
        for bucket, width in enumerate(widths):
            among = queue, ends[bucket], ends[bucket + 1], tile_size(width**2, count)
            solved = over_tiles(partial(solve, width), solved, *among)
        columns, steps, floor = solved
        among = queue, ends[0], ends[-1], product_size(len(problem.cov.variances), count)
        check = partial(_check_tile, problem, lam, aim)
        state, residuals = over_tiles(check, (state._replace(columns=columns), residuals), *among)

        # An infinite residual gives the status `DIVERGED`.
        residual = jnp.where(jnp.isinf(floor), jnp.inf, largest(residuals))
        floor = reachable(jnp.where(jnp.isinf(floor), 0, floor), residual, report, steps)
        report = set_status_near_floor(residual, floor, tol, report.steps + steps)
        full = (state.size == widest) & jnp.any(state.score > lam, axis=1)
        return state, residuals, floor, worsen_status(report, jnp.any(full), Status.TOO_NARROW)

    start = state, jnp.full(count, jnp.inf, lam.dtype), jnp.zeros_like(lam), unstarted(lam.dtype)
    state, _, _, report = loops.while_loop(
        lambda carry: can_improve(carry[3], max_steps), round_, start
    )
    return state, report
