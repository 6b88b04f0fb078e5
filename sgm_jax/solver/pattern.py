"""A symmetric set of entries, packed so that one wide column does not widen the others.

Each column's entries fill a whole number of segments. A column of s segments needs s^2 blocks of
the covariance, and all columns draw their blocks from one static store.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sgm_jax.solver.columns import Columns, mirrored, pick
from sgm_jax.solver.covariance import Covariance

# One AVX-512 register of float32, and half a GPU's warp.
SEGMENT = 16


class Pattern(NamedTuple):
    """Where each entry is kept.

    Attributes:
        slots: The entries, and as their values their flat positions in the segments.
        row: (segments, SEGMENT) The row of each position.
        mirror: (segments, SEGMENT) The flat position of each position's mirror image.
        target, source: (blocks,) The segments that each block writes and reads.
    """

    slots: Columns
    row: Array
    mirror: Array
    target: Array
    source: Array

    def pack(self, values: Array, fill: float) -> Array:
        """Move values from the slots to the segments."""
        return _place(self.slots, values, jnp.full(self.row.shape, fill, values.dtype))

    def unpack(self, packed: Array) -> Columns:
        values = pick(packed.reshape(-1), self.slots.value)
        return Columns(self.slots.index, jnp.where(self.slots.used, values, 0))

    def blocks(self, cov: Covariance) -> Array:
        return cov.blocks(self.row.at[self.target].get(mode="clip"), pick(self.row, self.source))


def _place(slots: Columns, values: Array, packed: Array) -> Array:
    position = jnp.where(slots.used, slots.value, packed.size)
    return packed.reshape(-1).at[position].set(values, mode="drop").reshape(packed.shape)


def segments_needed(used: Array) -> Array:
    return -(-jnp.sum(used, axis=1, dtype=jnp.int32) // SEGMENT)


def blocks_needed(used: Array) -> Array:
    return jnp.sum(segments_needed(used) ** 2)


def arrange(columns: Columns, capacity: int) -> Pattern:
    """Pack a symmetric set of used slots that needs at most `capacity` blocks."""
    used = columns.used
    p = len(used)
    count = segments_needed(used)
    first = jnp.cumsum(count) - count
    rank = jnp.cumsum(used, axis=1, dtype=jnp.int32) - 1
    slots = Columns(columns.index, first[:, None] * SEGMENT + rank).only(used)

    # By Cauchy-Schwarz, the blocks bound the segments.
    segments = math.isqrt(p * capacity)
    own = jnp.arange(segments * SEGMENT, dtype=jnp.int32).reshape(segments, SEGMENT)
    row = _place(slots, slots.index, jnp.zeros_like(own))
    mirror = _place(slots, mirrored(slots), own)

    column = jnp.repeat(columns.owner, count**2, total_repeat_length=capacity)
    within = jnp.arange(capacity, dtype=jnp.int32) - (jnp.cumsum(count**2) - count**2)[column]
    target, source = jnp.divmod(within, count[column])
    # Spare blocks write past the last segment, where their sums are dropped.
    target = jnp.where(target < count[column], first[column] + target, segments)
    return Pattern(slots, row, mirror, target, jnp.minimum(first[column] + source, segments - 1))
