"""The largest entries of each column, without `lax.top_k`, which on a CPU sorts them all."""

import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.backend import unfused
from sgm_jax.solver.columns import put

BUCKETS = 64


def _as_bits(values: Array) -> Array:
    """Whole numbers in the order of these floats, which must not be negative."""
    return values.view(f"int{8 * values.dtype.itemsize}")


def leading(priority: Array, count: int) -> Array:
    """Where the `count` highest of each row are. Ties at the cut, and zeros, stay out."""
    keys = _as_bits(priority)
    places = 8 * keys.dtype.itemsize - 1

    # The cut is found a bit at a time.
    def refine(place: Array, cut: Array) -> Array:
        trial = cut | 1 << (places - 1 - place).astype(keys.dtype)
        above = jnp.sum(keys >= trial[:, None], axis=1, dtype=jnp.float32)
        return jnp.where(above > count, trial, cut)

    return keys > lax.fori_loop(0, places, refine, jnp.zeros_like(keys[:, 0]))[:, None]


def strongest(pull: Array, owner: Array) -> tuple[Array, Array]:
    """Deal each row's pulls into buckets, and name each bucket's largest, in one pass.

    Returns:
        Their positions, strongest first, with `owner` for a bucket that has no pull; and the pulls
        themselves, rounded up, in the order of the buckets.
    """
    count, p = pull.shape
    layers = -(-p // BUCKETS)
    # With each pull's layer in its last bits, one maximum gives both a value and its position.
    last = 2 ** (layers - 1).bit_length() - 1
    keys = _as_bits(jnp.minimum(pull, jnp.finfo(pull.dtype).max))
    keys = keys & ~last | jnp.arange(p, dtype=keys.dtype) // BUCKETS
    whole, rest = jnp.split(keys, [p - p % BUCKETS], axis=1)
    keys = jnp.max(whole.reshape(count, -1, BUCKETS), axis=1, initial=0)
    keys = unfused(jnp.maximum(keys, jnp.pad(rest, ((0, 0), (0, BUCKETS - p % BUCKETS)))))
    bucket, found = jnp.arange(BUCKETS, dtype=keys.dtype), keys > last
    position = jnp.where(found, ((keys & last) * BUCKETS + bucket).astype(owner.dtype), owner)

    # Comparing all pairs vectorises, and a sort does not. XLA fuses sums of up to 32 terms.
    distinct = keys & -BUCKETS | bucket
    ahead = (half[:, :, None] > distinct[:, None, :] for half in jnp.split(distinct, 2, axis=1))
    rank = jnp.add(*(jnp.sum(half, axis=1, dtype=owner.dtype) for half in ahead))
    return put(position, unfused(rank), position), jnp.where(found, keys | last, 0).view(pull.dtype)
