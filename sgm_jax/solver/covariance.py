"""Covariance operators: all that the solvers ask of a covariance, from a matrix or from data."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.columns import Columns, Matrix, over_slots, pick, put, spread, take
from sgm_jax.solver.products import einsum, matmul
from sgm_jax.solver.schedule import current, unfused
from sgm_jax.solver.tiles import map_tiles, product_size, tile_size

# Rows added in one pass over the running sum: as many as stay in a core's vector registers.
SLOTS_PER_PASS = 8


def combine(table: Array, columns: Columns) -> Array:
    """`spread(columns) @ table`, which on a CPU reads only the rows of `table` that it needs."""
    if not current().gathers:
        return matmul(spread(columns, len(table)), table)

    def add_rows(total: Array, some: Columns, _: Array) -> Array:
        for slot in range(some.index.shape[1]):
            total += some.value[:, slot, None] * pick(table, some.index[:, slot])
        return total

    zero = jnp.zeros((len(columns.index), table.shape[1]), table.dtype)
    return over_slots(add_rows, zero, columns, SLOTS_PER_PASS)


class DenseCovariance(NamedTuple):
    """A covariance held as a symmetric (p, p) matrix."""

    matrix: Array

    @property
    def variances(self) -> Array:
        return jnp.diagonal(self.matrix)

    def plus(self, ridge: Array) -> "DenseCovariance":
        identity = jnp.eye(len(self.matrix), dtype=self.matrix.dtype)
        return DenseCovariance(self.matrix + ridge * identity)

    def rescaled(self, factor: Array) -> "DenseCovariance":
        return DenseCovariance(self.matrix * (factor[:, None] * factor))

    def times_vector(self, vector: Array) -> Array:
        return matmul(self.matrix, vector)

    def times(self, columns: Columns) -> Array:
        """The product with each listed column, one in each row."""
        return combine(self.matrix, columns)

    def blocks(self, left: Array, right: Array) -> Array:
        """The submatrices with rows `left[b]` and columns `right[b]`."""
        flat = left[:, :, None] * len(self.matrix) + right[:, None, :]
        return pick(self.matrix.ravel(), unfused(flat))

    def within(self, columns: Columns) -> Array:
        """The product with each listed column, at that column's own slots."""
        size = product_size(len(self.matrix), len(columns.index))
        return map_tiles(lambda tile: take(self.times(tile), tile.index), columns, size)

    def quadratic(self, matrix: Matrix) -> Array:
        """`x @ cov @ x` for each column x."""
        if not isinstance(matrix, Columns):
            return einsum("ji,ji->j", matrix, matmul(matrix, self.matrix))

        def of_tile(tile: Columns) -> Array:
            product = self.times(tile)

            def add(total: Array, some: Columns, _: Array) -> Array:
                return total + einsum("jk,jk->j", some.value, take(product, some.index))

            return over_slots(add, jnp.zeros_like(product[:, 0]), tile)

        return map_tiles(of_tile, matrix, product_size(len(self.matrix), len(matrix.index)))


class DataCovariance(NamedTuple):
    """The covariance `factor @ factor.T + diag(shift)`, for a (p, n) factor."""

    factor: Array
    shift: Array

    @property
    def matrix(self) -> Array:
        """The covariance itself, for where p is small enough."""
        return matmul(self.factor, self.factor.T) + jnp.diag(self.shift)

    @property
    def variances(self) -> Array:
        return einsum("in,in->i", self.factor, self.factor) + self.shift

    def plus(self, ridge: Array) -> "DataCovariance":
        return DataCovariance(self.factor, self.shift + ridge)

    def rescaled(self, factor: Array) -> "DataCovariance":
        return DataCovariance(self.factor * factor[:, None], self.shift * factor**2)

    def times_vector(self, vector: Array) -> Array:
        return matmul(self.factor, matmul(self.factor.T, vector)) + self.shift * vector

    def times(self, columns: Columns) -> Array:
        product = einsum("jn,in->ji", combine(self.factor, columns), self.factor)
        shifted = columns.value * pick(self.shift, columns.index)
        return put(product, columns.index, shifted, add=True)

    def blocks(self, left: Array, right: Array) -> Array:
        def block(rows: Array, others: Array) -> Array:
            product = einsum("an,cn->ac", pick(self.factor, rows), pick(self.factor, others))
            return product + jnp.where(rows[:, None] == others, pick(self.shift, others), 0)

        size = tile_size(left.shape[1] * self.factor.shape[1], len(left))
        return lax.map(lambda pair: block(*pair), (left, right), batch_size=size)

    def quadratic(self, matrix: Matrix) -> Array:
        assert isinstance(matrix, Columns)

        def of_tile(tile: Columns) -> Array:
            scores, shifted = combine(self.factor, tile), tile.value * pick(self.shift, tile.index)
            return einsum("jn,jn->j", scores, scores) + einsum("jk,jk->j", shifted, tile.value)

        return map_tiles(of_tile, matrix, product_size(len(self.factor), len(matrix.index)))


Covariance = DenseCovariance | DataCovariance
