"""The entries that pull hardest on each column, found in one pass.

A column's entries are dealt into buckets, and each bucket names one candidate. `lax.top_k` would
be exact, but on a CPU it sorts, which costs many times more than the gradient that it ranks.
"""

import jax.numpy as jnp
from jax import Array

from sgm_jax.solver.columns import as_bits, put
from sgm_jax.solver.tiles import unfused

BUCKETS = 64


def strongest(pull: Array, owner: Array) -> tuple[Array, Array]:
    """The positions of the buckets' largest pulls, strongest first, and those pulls rounded up."""
    count, p = pull.shape
    layers = -(-p // BUCKETS)
    # With each pull's layer in its last bits, one maximum gives both a value and its position.
    last = 2 ** (layers - 1).bit_length() - 1
    keys = as_bits(jnp.minimum(pull, jnp.finfo(pull.dtype).max))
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
