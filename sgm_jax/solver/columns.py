"""Padded sparse columns (the ELLPACK format). Each has a fixed number of places, or slots."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sgm_jax.solver import loops
from sgm_jax.solver.products import FEWEST_ROWS, LONGEST_SUM, matmul
from sgm_jax.solver.schedule import LANES, current
from sgm_jax.solver.trees import numpy_for

# The most entries of a dense scratch table. Nothing here needs a p x p array.
TABLE_ENTRIES = 2**23
# Beyond this length of a row, a product with a triangle of ones is slower than `cumsum`.
LONGEST_COUNTED = 128


class Columns(NamedTuple):
    """Row j lists column j: entry (`index[j, k]`, j) is `value[j, k]`.

    Slot 0 holds the diagonal. An unused slot points at the diagonal too and holds 0, so that every
    slot can be gathered and added without a mask.
    """

    index: Array  # type: ignore[assignment]
    value: Array

    @property
    def column(self) -> Array:
        """The column that each row lists."""
        return self.index[:, 0]

    @property
    def used(self) -> Array:
        return (self.index != self.index[:, :1]) | (jnp.arange(self.index.shape[1]) == 0)

    @property
    def unit(self) -> Array:
        """The identity matrix in these slots."""
        return jnp.zeros_like(self.value).at[:, 0].set(1)

    def widened(self, width: int) -> "Columns":
        """These columns, with unused slots added to make `width`."""
        spare = width - self.index.shape[1]
        index = jnp.hstack([self.index, jnp.repeat(self.index[:, :1], spare, axis=1)])
        return Columns(index, jnp.pad(self.value, ((0, 0), (0, spare))))

    def only(self, keep: Array) -> "Columns":
        """These columns, with the slots outside `keep` unused."""
        index = jnp.where(keep, self.index, self.index[:, :1])
        return Columns(index, jnp.where(keep, self.value, 0))


# A dense matrix is stored like `Columns`, with column j in row j.
Matrix = Array | Columns


def pick(table: Array, *index: Array | slice) -> Array:
    """`table[index]`, without the bounds checks that would double the cost of a gather."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def place(table: Array, index: Array, values: Array, add: bool = False) -> Array:
    """The table with the values written at, or added to, `table[index]`; unchecked too."""
    write = table.at[index].add if add else table.at[index].set
    return write(values, mode="promise_in_bounds", wrap_negative_indices=False)


def take(table: Array, index: Array) -> Array:
    """`table[j, index[j, k]]`."""
    return pick(table, jnp.arange(len(index), dtype=index.dtype)[:, None], index)


def put(table: Array, index: Array, values: Array, add: bool = False) -> Array:
    """The table with `values[j, k]` written at, or added to, `table[j, index[j, k]]`."""
    # A flat scatter is not given transposed operands, which a CPU is slow to make.
    position = jnp.arange(len(index), dtype=index.dtype)[:, None] * table.shape[1] + index
    return place(table.ravel(), position.ravel(), values.ravel(), add).reshape(table.shape)


def running_count(mask: Array) -> Array:
    """`cumsum` along each row. For short rows a product is quicker, to run and to compile."""
    rows, length = mask.shape
    if length > (LONGEST_SUM if rows < FEWEST_ROWS else LONGEST_COUNTED):
        return jnp.cumsum(mask, axis=1, dtype=jnp.int32)
    upper = np.tri(length, dtype=np.float32).T
    return matmul(mask.astype(jnp.float32), jnp.asarray(upper)).astype(jnp.int32)


def over_slots[Total](
    add: Callable[[Total, Columns, Array], Total],
    total: Total,
    columns: Columns,
    size: int | None = None,
) -> Total:
    """Apply `add(total, some, first)` to `size` slots at a time, as far as any holds an entry.

    Slots are usually far more than a column needs, so this spares a CPU most of its gathers.
    By default the schedule says whether that is worth a loop.
    """
    width = columns.index.shape[1]
    size = size or (LANES if current().skips_slots else width)
    if width <= size:
        return add(total, columns, jnp.int32(0))
    occupied = jnp.max(jnp.where(columns.value != 0, jnp.arange(1, width + 1), 1))
    whole = columns.widened(width + -width % size)

    def step(number: Array, total: Total) -> Total:
        first = (number * size).astype(jnp.int32)
        some = Columns(*(lax.dynamic_slice_in_dim(part, first, size, axis=1) for part in whole))
        return add(total, some, first)

    result: Total = loops.fori_loop(-(-occupied // size), step, total)
    return result


def spread(columns: Columns, p: int) -> Array:
    """The listed columns in full, one in each row."""
    return put(jnp.zeros((len(columns.index), p), columns.value.dtype), *columns, add=True)


def densify(matrix: Matrix) -> Array:
    return spread(matrix, len(matrix.index)) if isinstance(matrix, Columns) else matrix


def entries(matrix: Matrix) -> Array:
    return matrix.value if isinstance(matrix, Columns) else matrix


def diagonal_columns(values: Array, width: int) -> Columns:
    index = jnp.repeat(jnp.arange(len(values), dtype=jnp.int32)[:, None], width, axis=1)
    return Columns(index, jnp.zeros(index.shape, values.dtype).at[:, 0].set(values))


def diagonal(matrix: Matrix) -> Array:
    return matrix.value[:, 0] if isinstance(matrix, Columns) else matrix.diagonal()


def off_diagonal(matrix: Matrix) -> Array:
    """The `entries`, with 0 for the diagonal."""
    xp, (p, width) = numpy_for(entries(matrix)), entries(matrix).shape
    own = 0 if isinstance(matrix, Columns) else xp.arange(p)[:, None]
    return xp.where(xp.arange(width) == own, 0, entries(matrix))


def compact(matrix: Array, keep: Array, width: int) -> Columns:
    """The diagonal, and then as many of the entries to `keep` as fit, in the leading slots."""
    column = jnp.arange(len(matrix), dtype=jnp.int32)[:, None]
    keep &= column != column.T
    slot = running_count(keep)
    # One more slot takes all the rest.
    slot = jnp.where(keep, jnp.minimum(slot, width), width)
    index = put(jnp.repeat(column, width + 1, axis=1), slot, jnp.broadcast_to(column.T, slot.shape))
    columns = Columns(index[:, :width], take(matrix, index[:, :width]))
    return columns.only(columns.used)


def mirrored(columns: Columns) -> Array:
    """For each entry (i, j) that is not 0, the value of entry (j, i)."""
    found = transposed(columns, columns.column, len(columns.index))
    return jnp.where(columns.used, found, 0)


def transposed(listed: Columns, column: Array, p: int) -> Array:
    """`mirrored`, for rows of slots that each list a part of the `column` beside them."""
    size, column = min(p, max(1, TABLE_ENTRIES // p)), column[:, None]

    def look_up(tile: Array, found: Array) -> Array:
        """Through a dense table of `size` columns. The entries of all others lie beyond it."""
        first, elsewhere = (tile * size).astype(column.dtype), size * p

        def position(i: Array, j: Array) -> Array:
            return jnp.where((j >= first) & (j < first + size), (j - first) * p + i, elsewhere)

        def write(table: Array, some: Columns, _: Array) -> Array:
            at = table.at[position(some.index, column).ravel()]
            return at.add(some.value.ravel(), mode="drop", wrap_negative_indices=False)

        def read(found: Array, some: Columns, slot: Array) -> Array:
            at, own = position(column, some.index), some.index.shape[1]
            before = lax.dynamic_slice_in_dim(found, slot, own, axis=1)
            new = jnp.where(at < elsewhere, pick(table, jnp.minimum(at, elsewhere - 1)), before)
            return lax.dynamic_update_slice_in_dim(found, new, slot, axis=1)

        table = over_slots(write, jnp.zeros(elsewhere, found.dtype), listed)
        return over_slots(read, found, listed)

    width = listed.index.shape[1]
    found = jnp.zeros_like(listed.value, shape=(len(column), width + -width % LANES))
    return loops.fori_loop(-(-p // size), look_up, found)[:, :width]
