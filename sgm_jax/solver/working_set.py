"""Independent columns, each solved on a small set of entries that grows until it is enough.

A round has two halves. Each unfinished column takes in its strongest candidates and is solved on
the gathered block, in a tile of columns of like width. Then its whole gradient is computed, which
tests the optimality conditions over all entries and names the next candidates.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.columns import Columns, pick, put, take
from sgm_jax.solver.covariance import Covariance
from sgm_jax.solver.fista import Lasso, can_improve, descend, rounding_floor, unstarted, verdict
from sgm_jax.solver.hessians import GatheredColumns
from sgm_jax.solver.penalty import steepest, violation, weigh
from sgm_jax.solver.solution import Report, Status, flag, largest
from sgm_jax.solver.tiles import map_tiles, tile_size, unfused, update_tiles

NARROWEST = 32
# A column's entries are dealt into this many buckets, and each bucket names one candidate. That
# takes one pass, where `lax.top_k` costs more than the gradient itself.
BUCKETS = 64
# One rung down a path, about two entries join a column for each that violates at first. Under a
# common factor nearly all violate and few join, so a column at most doubles, or takes in 24.
INTAKE, LEAST_INTAKE = 2, 24
# A tile aims this far below the tolerance. Steps are cheaper than another round.
INNER_SHARE = 0.5


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ColumnLassos:
    """For each j, minimise `x @ cov @ x / 2 - target_j @ x + lam * weights_j @ |x|`.

    Attributes:
        weights: (p, p) with column j's in row j, or None for ones.
        regress: The target is column j of `cov` and x_j stays 0. Otherwise it is the unit vector.
    """

    cov: Covariance
    weights: Array | None
    regress: bool = field(metadata={"static": True})

    def penalty(self, columns: Columns, lam: Array) -> Array:
        index = columns.index
        weights = jnp.ones_like(columns.value)
        if self.weights is not None:
            weights = pick(self.weights, index[:, :1], index)
        free = index != index[:, :1] if self.regress else columns.used
        return jnp.where(free, weigh(lam, weights), jnp.inf)

    def restrict(self, columns: Columns, lam: Array) -> Lasso:
        """The problem with every entry outside the slots held at zero."""
        blocks = self.cov.blocks(columns.index, columns.index)
        linear = blocks[:, 0] if self.regress else columns.unit
        return Lasso(GatheredColumns(blocks), linear, self.penalty(columns, lam))

    def survey(self, columns: Columns) -> tuple[Array, Array]:
        """The gradient in the slots, and its size at every other entry."""
        shifted = columns.value - columns.unit if self.regress else columns.value
        product = self.cov.times(Columns(columns.index, shifted))
        gradient = take(product, columns.index) - (0 if self.regress else columns.unit)
        return gradient, jnp.abs(put(product, columns.index, jnp.zeros_like(gradient)))

    def weights_of(self, columns: Columns) -> Array:
        if self.weights is None:
            return jnp.ones((), columns.value.dtype)
        return pick(self.weights, columns.owner)

    def strongest_pull(self, columns: Columns, free: float = 0.0) -> Array:
        """The `steepest` of all entries outside the slots."""

        def of_tile(tile: Columns) -> Array:
            return jnp.full(
                len(tile.index), steepest(self.survey(tile)[1], self.weights_of(tile), free)
            )

        return jnp.max(map_tiles(of_tile, columns, self.survey_size(len(columns.index))))

    def survey_size(self, count: int) -> int:
        # Past a few thousand variables no tile fits the cache, and a small one starves the product.
        return tile_size(min(len(self.cov.variances), 2048), count)


class WorkingSet(NamedTuple):
    """Some columns in the course of a solve. Every array has one row for each.

    Attributes:
        columns: The support, in the leading slots.
        size: The number of used slots.
        candidates: (m, BUCKETS) Entries outside the support, strongest first.
        pull: (m, BUCKETS) The lams below which they violate their conditions, in any order.
        residual: The largest violation of the optimality conditions.
        steps: The steps of the last run.
    """

    columns: Columns
    size: Array
    candidates: Array
    pull: Array
    residual: Array
    steps: Array


def open_working_set(columns: Columns) -> WorkingSet:
    """Start from columns whose used slots come first."""
    size = jnp.sum(columns.used, axis=1, dtype=jnp.int32)
    candidates = jnp.repeat(columns.owner[:, None], BUCKETS, axis=1)
    pull = jnp.zeros(candidates.shape, columns.value.dtype)
    return WorkingSet(columns, size, candidates, pull, pull[:, 0], jnp.zeros_like(size))


def _strongest(pull: Array, owner: Array) -> tuple[Array, Array]:
    """The positions of the buckets' largest pulls, strongest first, and those pulls rounded up."""
    count, p = pull.shape
    layers = -(-p // BUCKETS)
    # Positive floats order as their bits do. With its layer in its last bits, one maximum of the
    # pulls gives both the value and the position.
    bits = jnp.dtype(f"int{8 * pull.dtype.itemsize}")
    last = 2 ** (layers - 1).bit_length() - 1
    layer = jnp.arange(p, dtype=bits) // BUCKETS
    keys = jnp.minimum(pull, jnp.finfo(pull.dtype).max).view(bits) & ~last | layer
    whole, rest = jnp.split(keys, [p - p % BUCKETS], axis=1)
    keys = jnp.max(whole.reshape(count, -1, BUCKETS), axis=1, initial=0)
    keys = unfused(jnp.maximum(keys, jnp.pad(rest, ((0, 0), (0, BUCKETS - p % BUCKETS)))))
    bucket, found = jnp.arange(BUCKETS, dtype=bits), keys > last
    position = jnp.where(found, ((keys & last) * BUCKETS + bucket).astype(owner.dtype), owner)

    # Comparing all pairs vectorises, and a sort does not. XLA fuses sums of up to 32 terms.
    distinct = keys & -BUCKETS | bucket
    ahead = (half[:, :, None] > distinct[:, None, :] for half in jnp.split(distinct, 2, axis=1))
    rank = jnp.add(*(jnp.sum(half, axis=1, dtype=owner.dtype) for half in ahead))
    return put(position, unfused(rank), position), jnp.where(found, keys | last, 0).view(pull.dtype)


def _solve_tile(
    problem: ColumnLassos, lam: Array, tol: Array, budget: Array, width: int, tile: WorkingSet
) -> WorkingSet:
    """Fill `width` slots with candidates, descend, and drop the entries that ended at zero."""
    index, value = tile.columns
    owner = index[:, :1]
    turn = jnp.arange(width, dtype=jnp.int32) - tile.size[:, None]
    offered = jnp.where(turn < BUCKETS, take(tile.candidates, turn.clip(0, BUCKETS - 1)), owner)
    columns = Columns(jnp.where(turn < 0, index[:, :width], offered), value[:, :width])

    lasso = problem.restrict(columns, lam)
    x = jnp.where(jnp.isposinf(lasso.penalty), 0, columns.value)
    x, steps = descend(lasso, x, lasso.gradient(x), tol, budget)

    keep = (x != 0).at[:, 0].set(True)
    count = jnp.cumsum(keep, axis=1, dtype=jnp.int32)
    # Each dropped entry goes to an unused slot, counted from the end.
    slot = jnp.where(keep, count - 1, width - 1 - jnp.arange(width, dtype=jnp.int32) + count)
    index = put(jnp.broadcast_to(owner, index.shape), slot, jnp.where(keep, columns.index, owner))
    value = put(jnp.zeros_like(value), slot, x)
    steps = jnp.full_like(tile.steps, steps)
    return tile._replace(columns=Columns(index, value), size=count[:, -1], steps=steps)


def _check_tile(problem: ColumnLassos, lam: Array, tol: Array, tile: WorkingSet) -> WorkingSet:
    gradient, slope = problem.survey(tile.columns)
    weights, owner = problem.weights_of(tile.columns), tile.columns.index[:, :1]
    inside = violation(tile.columns.value, gradient, problem.penalty(tile.columns, lam))
    penalty = weigh(lam, weights)
    outside = jnp.max(jnp.where(slope > penalty, slope - penalty, 0), axis=1)
    residual = jnp.maximum(largest(inside, axis=1), outside)
    candidates, pull = _strongest(jnp.where(slope > tol, (slope - tol) / weights, 0), owner)
    return tile._replace(candidates=candidates, pull=pull, residual=residual)


def _widths(widest: int) -> list[int]:
    widths = [NARROWEST << power for power in range(widest.bit_length())]
    return [width for width in widths if width < widest] + [widest]


def minimise_columns(
    problem: ColumnLassos, lam: Array, state: WorkingSet, tol: Array, max_steps: int
) -> tuple[WorkingSet, Report]:
    """Solve the columns of `state`, starting from it."""
    count, widest = state.columns.index.shape
    variances = problem.cov.variances
    widths = _widths(widest)

    def round_(carry: tuple[WorkingSet, Array, Report]) -> tuple[WorkingSet, Array, Report]:
        state, floor, report = carry
        aim = jnp.maximum(tol, floor)
        violators = jnp.sum(state.pull > lam, axis=1, dtype=jnp.int32)
        intake = jnp.minimum(INTAKE * violators + INTAKE, jnp.maximum(state.size, LEAST_INTAKE))
        unfinished = state.residual > aim
        need = jnp.where(unfinished, jnp.minimum(state.size + intake, widest), 0)
        queue = jnp.argsort(need)
        ends = jnp.sum(need[:, None] <= jnp.array([0, *widths], jnp.int32), axis=0)

        state = state._replace(steps=jnp.zeros_like(state.steps))
        for tier, width in enumerate(widths):
            solve = partial(
                _solve_tile,
                problem,
                lam,
                jnp.maximum(tol * INNER_SHARE, floor),
                max_steps - report.steps,
                width,
            )
            size = tile_size(width**2, count)
            state = update_tiles(solve, state, queue, ends[tier], ends[tier + 1], size)
        check = partial(_check_tile, problem, lam, aim)
        state = update_tiles(check, state, queue, ends[0], ends[-1], problem.survey_size(count))

        residual = largest(state.residual)
        floor = rounding_floor(state.columns.value * pick(variances, state.columns.index))
        report = verdict(residual, floor, tol, report.steps + jnp.maximum(jnp.max(state.steps), 1))
        full = (state.size == widest) & jnp.any(state.pull > lam, axis=1)
        return state, floor, flag(report, jnp.any(full), Status.TOO_NARROW)

    state = state._replace(residual=jnp.full_like(state.residual, jnp.inf))
    start = state, jnp.zeros_like(lam), unstarted(lam.dtype)
    state, _, report = lax.while_loop(lambda carry: can_improve(carry[2], max_steps), round_, start)
    return state, report
