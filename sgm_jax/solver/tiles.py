"""Work on some columns only, a tile at a time, with static shapes."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.columns import pick

Rows = TypeVar("Rows")
# One AVX-512 register of float32, and half a GPU's warp.
LANES = 16


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def map_factorising(function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap`, for a function that calls LAPACK.

    On a CPU a batched LAPACK call waits on XLA's thread pool from inside that pool. With a chunk on
    every core, nobody is left to do the work, and all wait for ever.
    """
    if on_cpu():
        return lax.map(lambda each: function(*each), arguments)
    return jax.vmap(function)(*arguments)


def either(condition: Array, new: Rows, old: Rows) -> Rows:
    """`where`, for each array of a pytree. A vector of conditions runs along the first axes."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, jnp.ndim(new))), new, old)

    return jax.tree.map(choose, new, old)


def unfused(values: Array) -> Array:
    """The same integers, which must not be negative, written out before they are used.

    XLA's CPU backend fuses the making of an index into each gather and scatter that reads it, and
    then vectorises neither. Under JAX 0.10 it drops `lax.optimization_barrier` too soon to help.
    """
    if not on_cpu():
        return values
    # A loop that never turns.
    return lax.while_loop(lambda values: values.ravel()[0] < 0, jnp.abs, values)


def tile_size(entries_per_column: int, columns: int) -> int:
    """How many columns to take at once: what stays in a core's cache, or fills an accelerator."""
    if on_cpu():
        return min(columns, max(4, min(64, 2**17 // entries_per_column)))
    return min(columns, max(4, 2**25 // entries_per_column))


def tiers(narrowest: int, widest: int) -> list[int]:
    """Widths that about double up to `widest`. Each is compiled, so there are few."""
    half = LANES * -(-widest // (2 * LANES))
    return [*tiers(narrowest, half), widest] if narrowest <= half < widest else [widest]


def update_tiles(
    update: Callable[[Rows], Rows], rows: Rows, queue: Array, first: Array, last: Array, size: int
) -> Rows:
    """Replace the rows `queue[first:last]` of every array by their `update`.

    The number of tiles is dynamic, so rows outside the range cost nothing. The last tile is
    filled with copies of its last row.
    """

    def step(tile: Array, rows: Rows) -> Rows:
        chosen = pick(queue, jnp.minimum(first + tile * size + jnp.arange(size), last - 1))
        updated = update(jax.tree.map(lambda part: pick(part, chosen), rows))
        return jax.tree.map(
            lambda part, new: part.at[chosen].set(new, mode="promise_in_bounds"), rows, updated
        )

    return lax.fori_loop(0, (last - first + size - 1) // size, step, rows)


def map_tiles(function: Callable[[Rows], Array], rows: Rows, size: int) -> Array:
    """`function` of all rows, which gives one result for each, computed `size` rows at a time."""
    count = len(jax.tree.leaves(rows)[0])
    chosen = jnp.minimum(jnp.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    result = lax.map(lambda at: function(jax.tree.map(lambda part: pick(part, at), rows)), chosen)
    return lax.collapse(result, 0, 2)[:count]
