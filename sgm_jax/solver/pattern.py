"""A symmetric set of entries, packed so that one wide column does not widen the others.

Each column's entries fill a whole number of segments, of `LANES` each. A column of s segments needs
s^2 blocks of the covariance, and all columns draw their blocks from one static store.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sgm_jax.solver.columns import Columns, over_slots, pick, running_count, transposed
from sgm_jax.solver.covariance import Covariance
from sgm_jax.solver.products import block_products, matmul
from sgm_jax.solver.schedule import LANES


class Pattern(NamedTuple):
    """Where each entry is kept.

    Attributes:
        slots: (p, width) The rows of the entries, as `Columns` lists them.
        origin: The slot of each position, counted through all columns. A spare one's is beyond.
        row, column: Those of each position.
        mirror: The position of each position's mirror image.
        target, source: (blocks,) The segments that each block writes and reads.
    """

    slots: Array
    origin: Array
    row: Array
    column: Array
    mirror: Array
    target: Array
    source: Array

    def pack(self, values: Array, fill: float) -> Array:
        """Move values from the slots to the packed vector."""
        return _pack(self.origin, values, fill)

    def unpack(self, packed: Array) -> Columns:
        values = jnp.zeros(self.slots.size, packed.dtype).at[self.origin].add(packed, mode="drop")
        return Columns(self.slots, values.reshape(self.slots.shape))

    @property
    def filled(self) -> Array:
        """Whether each position holds an entry."""
        return self.origin < self.slots.size

    @property
    def diagonal(self) -> Array:
        """Whether each position is on the diagonal."""
        return (self.row == self.column) & self.filled

    def blocks(self, cov: Covariance) -> Array:
        rows = self.row.reshape(-1, LANES)
        return cov.blocks(pick(rows, self.source), rows.at[self.target].get(mode="clip"))

    def times(self, blocks: Array, packed: Array) -> Array:
        """The covariance's product with each column, at the pattern's own entries."""
        segments = packed.reshape(-1, LANES)
        parts = block_products(blocks, pick(segments, self.source))
        parts = parts.astype(jnp.float64 if parts.dtype == jnp.float64 else jnp.float32)
        sums = jax.ops.segment_sum(parts, self.target, len(segments), indices_are_sorted=True)
        return sums.ravel()

    def column_sums(self, packed: Array) -> Array:
        sums = matmul(packed.reshape(-1, LANES), jnp.ones(LANES, packed.dtype))
        return jax.ops.segment_sum(sums, self.column[::LANES], len(self.slots))


def _pack(origin: Array, values: Array, fill: float) -> Array:
    found = pick(values.ravel(), jnp.minimum(origin, values.size - 1))
    return jnp.where(origin < values.size, found, fill)


def segments_needed(used: Array) -> Array:
    return -(-jnp.sum(used, axis=1, dtype=jnp.int32) // LANES)


def blocks_needed(used: Array) -> Array:
    return jnp.sum(segments_needed(used) ** 2)


def arrange(columns: Columns, capacity: int) -> Pattern:
    """Pack a symmetric set of used slots that needs at most `capacity` blocks."""
    used = columns.used
    (p, width), count = used.shape, segments_needed(used)
    # Where each column's segments, and its blocks, end.
    ends, block_ends = jnp.cumsum(jnp.stack([count, count**2]), axis=1)
    first = ends - count
    # By Cauchy-Schwarz, the blocks bound the segments.
    segments = math.isqrt(p * capacity)
    own = jnp.arange(segments * LANES, dtype=jnp.int32)
    slots = jnp.arange(used.size, dtype=jnp.int32).reshape(p, width)

    def enter(so_far: tuple[Array, Array], some: Columns, _: Array) -> tuple[Array, Array]:
        """The values count the slots from 1, and are 0 in the unused ones."""
        (origin, free), taken = so_far, some.value > 0
        ranks = running_count(taken)
        position = jnp.where(taken, free[:, None] + ranks - 1, own.size).ravel()
        return origin.at[position].set(some.value.ravel() - 1, mode="drop"), free + ranks[:, -1]

    numbered = Columns(columns.index, jnp.where(used, slots + 1, 0))
    origin, _ = over_slots(enter, (jnp.full_like(own, used.size), first * LANES), numbered)
    filled = origin < used.size
    row, owner = _pack(origin, columns.index, 0), jnp.where(filled, origin // width, 0)
    listed = Columns(row.reshape(-1, LANES), jnp.where(filled, own, 0).reshape(-1, LANES))
    mirror = jnp.where(filled, transposed(listed, owner[::LANES], p).ravel(), own)

    blocks = jnp.arange(capacity, dtype=jnp.int32)
    column = jnp.searchsorted(block_ends[:-1], blocks, side="right")
    size, first = pick(count, column), pick(first, column)
    target, source = jnp.divmod(blocks - pick(block_ends, column) + size**2, size)
    # Spare blocks write past the last segment, where their sums are dropped.
    target = jnp.where(target < size, first + target, segments)
    source = jnp.minimum(first + source, segments - 1)
    return Pattern(columns.index, origin, row, owner, mirror, target, source)
