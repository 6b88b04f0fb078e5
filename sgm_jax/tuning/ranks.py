"""Ranks, for data whose margins are not Gaussian (Liu, Han, Yuan, Lafferty and Wasserman, 2012)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.products import matmul


def quantiles(rows: Array, train: Array) -> Array:
    """Each cell's mid-rank among its column's training cells, strictly between 0 and 1."""

    def of_column(column: Array, train: Array) -> Array:
        known = jnp.sort(jnp.where(train, column, jnp.inf))
        below, up_to = (jnp.searchsorted(known, column, side) for side in ("left", "right"))
        return (below + up_to + 1).astype(rows.dtype) / (2 * jnp.sum(train, dtype=rows.dtype) + 2)

    return jax.vmap(of_column, in_axes=1, out_axes=1)(rows, train)


def overlap_moments(values: Array, seen: Array) -> Array:
    """For each pair of columns, over the rows where both are seen: sum(x y), and sum(x x)."""
    return jnp.stack([matmul(values.T, values), matmul(values.T**2, seen.astype(values.dtype))])


def concordance_moments(values: Array, seen: Array) -> Array:
    """`overlap_moments` of the signs of all differences of rows, whose correlation is tau-b."""

    def add_row(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        both = seen & row[1]
        return total + overlap_moments(jnp.where(both, jnp.sign(values - row[0]), 0), both), None

    p = values.shape[1]
    return lax.scan(add_row, jnp.zeros((2, p, p), values.dtype), (values, seen))[0]
