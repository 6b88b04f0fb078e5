"""Ranks, for data whose margins are not Gaussian (Liu, Han, Yuan, Lafferty and Wasserman, 2012)."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.products import matmul


def quantiles(rows: Array, weights: Array) -> Array:
    """Each cell's mid-rank among its column's weighted cells, strictly between 0 and 1."""

    def of_column(column: Array, weights: Array) -> Array:
        known, weights = lax.sort_key_val(jnp.where(weights > 0, column, jnp.inf), weights)
        total = jnp.cumulative_sum(weights, include_initial=True)
        below, up_to = (total[jnp.searchsorted(known, column, side)] for side in ("left", "right"))
        return (below + up_to + 1) / (2 * total[-1] + 2)

    return jax.vmap(of_column, in_axes=1, out_axes=1)(rows, weights)


def overlap_moments(values: Array, weights: Array) -> Array:
    """For each pair of columns, over the rows where both are seen: sum(w x y), and sum(w x x).

    A cell that is not seen has the value 0 and the weight 0.
    """
    return jnp.stack([matmul(values.T, weights * values), matmul(values.T**2, weights)])


def concordance_moments(values: Array, weights: Array) -> Array:
    """`overlap_moments` of the signs of all differences of rows, whose correlation is tau-b."""

    def add_row(total: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
        both = weights * row[1]
        return total + overlap_moments(
            jnp.where(both > 0, jnp.sign(values - row[0]), 0), both
        ), None

    p = values.shape[1]
    return lax.scan(add_row, jnp.zeros((2, p, p), values.dtype), (values, weights))[0]
