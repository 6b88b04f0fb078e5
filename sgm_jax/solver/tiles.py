"""Work on some columns only, a tile at a time, with static shapes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver import loops
from sgm_jax.solver.columns import pick
from sgm_jax.solver.schedule import CPU, current

# With fewer columns a tile costs more to gather and scatter than to solve.
SMALLEST_TILE = 4


def tile_size(entries_per_column: int, columns: int) -> int:
    """How many columns to take at once: what stays in a core's cache, or fills an accelerator."""
    schedule = current()
    fitting = min(schedule.tile_columns, schedule.tile_entries // entries_per_column)
    return min(columns, max(SMALLEST_TILE, fitting))


def product_size(p: int, columns: int) -> int:
    """The `tile_size` for products with a p x p covariance."""
    # Past a few thousand variables no tile fits the cache, and a small one starves the product.
    return min(columns, max(tile_size(p, columns), CPU.tile_columns))


def over_tiles[State](
    update: Callable[[Array, State], State],
    state: State,
    queue: Array,
    first: Array,
    last: Array,
    size: int,
) -> State:
    """Apply `update(rows, state)` for the rows `queue[first:last]`, `size` at a time.

    The number of tiles is dynamic, so rows outside the range cost nothing. The last tile is
    filled with copies of its last row.
    """

    def step(tile: Array, state: State) -> State:
        places = jnp.minimum(first + tile * size + jnp.arange(size), last - 1)
        return update(pick(queue, places), state)

    result: State = loops.fori_loop((last - first + size - 1) // size, step, state)
    return result


def map_tiles[Rows](function: Callable[[Rows], Any], rows: Rows, size: int) -> Any:
    """`function` of all rows, which gives one result for each, computed `size` rows at a time."""
    count = len(jax.tree.leaves(rows)[0])
    chosen = jnp.minimum(jnp.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    result = lax.map(lambda at: function(jax.tree.map(lambda part: pick(part, at), rows)), chosen)
    return jax.tree.map(lambda part: lax.collapse(part, 0, 2)[:count], result)
