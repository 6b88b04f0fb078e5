"""The sparse form of (2.1): a lasso over symmetric matrices, on a pattern that grows.

Each round solves on the pattern. Then the gradient is computed for all pairs, a tile of columns at
a time, which checks the optimality conditions and names the entries to add.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sgm_jax.solver import loops
from sgm_jax.solver.candidates import strongest
from sgm_jax.solver.columns import Columns, mirrored, pick, put, spread, take
from sgm_jax.solver.covariance import Covariance, combine
from sgm_jax.solver.fista import Lasso, can_improve, minimise, rounding_floor, set_status_near_floor
from sgm_jax.solver.hessians import GatheredSymmetric
from sgm_jax.solver.pattern import Pattern, arrange, blocks_needed
from sgm_jax.solver.penalty import steepest, violation, weigh
from sgm_jax.solver.solution import Report, Status, largest, worsen_status
from sgm_jax.solver.tiles import map_tiles, product_size

# An entry whose gradient is this share of its penalty joins the pattern, as it may soon be needed.
NEARLY = 0.9
# The most entries that join a column in a round. Under a common factor many violate and few stay.
GROWTH = 24


def hessian_on(cov: Covariance, pattern: Pattern) -> GatheredSymmetric:
    variances = pick(cov.variances, pattern.row)
    diagonal = (variances + pick(variances, pattern.mirror)) / 2
    return GatheredSymmetric(pattern, pattern.blocks(cov), diagonal)


class SymmetricLasso(NamedTuple):
    """Minimise `tr(X @ cov @ X) / 2 - tr(X) + lam * sum(weights * factors * |X|)`.

    Attributes:
        weights: Those of a symmetric set of entries, which holds the diagonal.
        other_weight: That of every other entry.
        factors: (p, p), or None for ones.
    """

    cov: Covariance
    weights: Columns
    other_weight: Array
    factors: Array | None

    def weights_of(self, columns: Array) -> Array:
        """All p weights of each of these columns."""
        listed = Columns(*(pick(part, columns) for part in self.weights))
        others = jnp.full((len(columns), len(self.cov.variances)), self.other_weight)
        weights = put(
            others, listed.index, jnp.where(listed.used, listed.value, listed.value[:, :1])
        )
        return weights if self.factors is None else weigh(weights, pick(self.factors, columns))

    def gradient_of(self, x: Columns, tile: Columns) -> Array:
        """All p entries of the gradient at x, for the columns of x that are in the tile."""
        unit = Columns(tile.index[:, :1], tile.unit[:, :1])
        mirror_image = combine(self.cov.times(unit).T, x).T
        return (self.cov.times(tile) + mirror_image) / 2 - spread(unit, len(x.index))

    def tile_size(self) -> int:
        return product_size(len(self.weights.index), len(self.weights.index))

    def lambda_max(self, x: Columns) -> Array:
        """The smallest penalty that keeps every entry outside x at zero."""

        def of_tile(tile: Columns) -> Array:
            gradient = put(self.gradient_of(x, tile), tile.index, jnp.zeros_like(tile.value))
            return jnp.full(len(tile.index), steepest(gradient, self.weights_of(tile.column)))

        return jnp.max(map_tiles(of_tile, x, self.tile_size()))


def lasso_on(cov: Covariance, pattern: Pattern, penalty: Array) -> Lasso:
    """(2.1) with every entry outside the pattern held at zero. `penalty` is packed."""
    return Lasso(hessian_on(cov, pattern), pattern.diagonal.astype(penalty.dtype), penalty)


def _mutual(index: Array) -> Array:
    return mirrored(Columns(index, Columns(index, index).used.astype(jnp.int32))) > 0


def _check_and_grow(
    problem: SymmetricLasso, lam: Array, x: Columns
) -> tuple[Array, Columns, Columns]:
    """The largest violation at x, and x and its weights on the next pattern."""

    def of_tile(tile: Columns) -> tuple[Array, Array, Array, Array]:
        gradient, weights = problem.gradient_of(x, tile), problem.weights_of(tile.column)
        values, penalty = spread(tile, len(x.index)), weigh(lam, weights)
        excess = jnp.where(values == 0, jnp.maximum(jnp.abs(gradient) - NEARLY * penalty, 0), 0)
        support = tile.only(tile.value != 0).index
        joining = strongest(excess, tile.index[:, :1])[0][:, :GROWTH]
        index = jnp.concatenate([support, joining], axis=1)
        residual = largest(violation(values, gradient, penalty), axis=1)
        return residual, index, take(values, index), take(weights, index)

    residual, index, values, weights = map_tiles(of_tile, x, problem.tile_size())
    # An entry joins if both of its columns name it, and have room. The worst one is always named.
    width, keep = x.index.shape[1], _mutual(index)
    slot = jnp.where(keep, jnp.minimum(jnp.cumsum(keep, axis=1, dtype=jnp.int32) - 1, width), width)
    blank = jnp.repeat(index[:, :1], width + 1, axis=1)
    index = put(blank, slot, index)[:, :width]
    values, weights = (put(0 * blank.astype(part.dtype), slot, part) for part in (values, weights))
    keep = _mutual(index)
    grown = (Columns(index, part[:, :width]).only(keep) for part in (values, weights))
    return largest(residual), *grown  # type: ignore[return-value]


def minimise_symmetric(
    problem: SymmetricLasso, lam: Array, x: Columns, tol: Array, max_steps: int, capacity: int
) -> tuple[Columns, Report]:
    """Solve from x. The status is `TOO_NARROW` if its slots, or `capacity` blocks, are too few."""

    def check(x: Columns, steps: Array) -> tuple[Columns, Columns, Report]:
        residual, x, weights = _check_and_grow(problem, lam, x)
        floor = rounding_floor(x.value * pick(problem.cov.variances, x.index))
        report = set_status_near_floor(residual, floor, tol, steps)
        too_many_blocks = blocks_needed(x.used) > capacity
        column_full = jnp.any(jnp.all(x.value != 0, axis=1)) & (x.index.shape[1] < len(x.index))
        narrow = (too_many_blocks | column_full) & (residual > tol)
        return x, weights, worsen_status(report, narrow, Status.TOO_NARROW)

    def round_(carry: tuple[Columns, Columns, Report]) -> tuple[Columns, Columns, Report]:
        x, weights, report = carry
        pattern = arrange(x, capacity)
        lasso = lasso_on(problem.cov, pattern, weigh(lam, pattern.pack(weights.value, jnp.inf)))
        # It aims below the tolerance, so that the check's own rounding asks for no further round.
        packed, inner = minimise(lasso, pattern.pack(x.value, 0), tol / 2, max_steps - report.steps)
        x, weights, report = check(
            pattern.unpack(lasso.hessian.symmetrise(packed)), report.steps + inner.steps
        )
        # Without a step there was no room for the entries that were wanted.
        stuck = (inner.steps <= 1) & (report.status == Status.STEP_LIMIT.value)
        report = worsen_status(report, stuck, Status.TOO_NARROW)
        return x, weights, worsen_status(report, inner.status == Status.DIVERGED, Status.DIVERGED)

    start = check(x, jnp.int32(0))
    x, _, report = loops.while_loop(lambda carry: can_improve(carry[2], max_steps), round_, start)
    return x, report
