"""The largest entries of each column, without `lax.top_k`, which on a CPU sorts them all."""

import jax.numpy as jnp
from jax import Array

from sgm_jax.solver.columns import put
from sgm_jax.solver.schedule import unfused

# The candidates of a column. Two of its strongest share a bucket seldom enough to cost no round.
BUCKETS = 64


def _as_bits(values: Array) -> Array:
    """Whole numbers in the order of these floats, which must not be negative."""
    return values.view(f"int{8 * values.dtype.itemsize}")


def row_maxima(sizes: Array) -> Array:
    """Of floats that are not negative. As whole numbers they are compared several times faster."""
    return jnp.max(_as_bits(sizes), axis=1).view(sizes.dtype)


def strongest(score: Array, column: Array) -> tuple[Array, Array]:
    """Deal each row's KKT scores into buckets, and name each bucket's largest, in one pass.

    Returns:
        Their positions, strongest first, with `column` for a bucket that has none above 0; and the
        scores themselves, rounded up, in the order of the buckets.
    """
    count, p = score.shape
    layers = -(-p // BUCKETS)
    # With each score's layer in its last bits, one maximum gives both a value and its position.
    last = 2 ** (layers - 1).bit_length() - 1
    keys = _as_bits(jnp.minimum(score, jnp.finfo(score.dtype).max))
    keys = keys & ~last | jnp.arange(p, dtype=keys.dtype) // BUCKETS
    whole, rest = jnp.split(keys, [p - p % BUCKETS], axis=1)
    keys = jnp.max(whole.reshape(count, -1, BUCKETS), axis=1, initial=0)
    keys = unfused(jnp.maximum(keys, jnp.pad(rest, ((0, 0), (0, BUCKETS - p % BUCKETS)))))
    bucket, found = jnp.arange(BUCKETS, dtype=keys.dtype), keys > last
    position = jnp.where(found, ((keys & last) * BUCKETS + bucket).astype(column.dtype), column)

    # Comparing all pairs vectorises, and a sort does not. XLA fuses sums of up to 32 terms.
    distinct = keys & -BUCKETS | bucket
    ahead = (half[:, :, None] > distinct[:, None, :] for half in jnp.split(distinct, 2, axis=1))
    rank = unfused(jnp.add(*(jnp.sum(half, axis=1, dtype=column.dtype) for half in ahead)))
    rounded_up = jnp.where(found, keys | last, 0).view(score.dtype)
    return put(position, rank, position), rounded_up
