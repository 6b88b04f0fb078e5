"""One lasso for each column, all on one covariance: the pilot, and neighbourhood selection."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array

from sgm_jax.solver.columns import Columns, over_slots, pick, put, take
from sgm_jax.solver.covariance import Covariance
from sgm_jax.solver.fista import Lasso
from sgm_jax.solver.hessians import Columnwise
from sgm_jax.solver.penalty import steepest, violation, weigh
from sgm_jax.solver.solution import largest
from sgm_jax.solver.tiles import map_tiles, product_size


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
        return Lasso(Columnwise.of(blocks), linear, self.penalty(columns, lam))

    def violations(self, columns: Columns, lam: Array) -> tuple[Array, Array]:
        """Each column's largest violation on its support, and the gradient's size elsewhere."""
        column, p = columns.column[:, None], len(self.cov.variances)
        if self.regress:
            columns = columns._replace(value=columns.value - columns.unit)
        gradient = self.cov.times(columns)
        if not self.regress:
            gradient -= (jnp.arange(p, dtype=column.dtype) == column).astype(gradient.dtype)

        def look(so_far: tuple[Array, Array], some: Columns, _: Array) -> tuple[Array, Array]:
            worst, rest = so_far
            weights = (
                jnp.ones_like(lam)
                if self.weights is None
                else pick(self.weights, column, some.index)
            )
            own = take(rest, some.index)
            gaps = violation(some.value, own, weigh(lam, weights))
            counted = (some.value != 0) & ((some.index != column) | (not self.regress))
            worst = jnp.maximum(worst, largest(jnp.where(counted, gaps, 0), axis=1))
            return worst, put(rest, some.index, jnp.where(some.value != 0, -own, 0), add=True)

        worst, rest = over_slots(look, (jnp.zeros_like(gradient[:, 0]), gradient), columns)
        return worst, jnp.abs(rest)

    def weights_of(self, columns: Columns) -> Array:
        if self.weights is None:
            return jnp.ones((), columns.value.dtype)
        return pick(self.weights, columns.column)

    def largest_kkt_score(self, columns: Columns, free: float = 0.0) -> Array:
        """The `steepest` of all entries outside the slots."""

        def of_tile(tile: Columns) -> Array:
            slope = self.violations(tile, jnp.zeros((), tile.value.dtype))[1]
            slope = put(slope, tile.index, jnp.zeros_like(tile.value))
            return jnp.full(len(tile.index), steepest(slope, self.weights_of(tile), free))

        return jnp.max(
            map_tiles(of_tile, columns, product_size(len(self.cov.variances), len(columns.index)))
        )
