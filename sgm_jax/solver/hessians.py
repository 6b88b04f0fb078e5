"""The Hessians of the losses, on a dense covariance and on gathered blocks of one."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from sgm_jax.solver.columns import pick
from sgm_jax.solver.pattern import Pattern
from sgm_jax.solver.products import block_products, einsum, matmul


class Hessian(Protocol):
    """A positive semidefinite operator on an array of variables."""

    @property
    def diagonal(self) -> Array:
        """Each variable's own curvature."""

    def times(self, x: Array) -> Array: ...

    def inner(self, x: Array, y: Array) -> Array:
        """The inner product within each independent problem, shaped to broadcast against x."""

    def symmetrise(self, x: Array) -> Array:
        """Average the entries that are one variable."""


def row_inner(x: Array, y: Array) -> Array:
    return einsum("ji,ji->j", x, y)[:, None]


def full_inner(x: Array, y: Array) -> Array:
    return matmul(x.reshape(-1), y.reshape(-1))


def symmetrise(x: Array) -> Array:
    return (x + x.T) / 2


class Columnwise(NamedTuple):
    """Independent columns, one in each row of x. `cov` is one matrix, or a block for each."""

    cov: Array
    diagonal: Array

    @classmethod
    def of(cls, cov: Array) -> "Columnwise":
        return cls(cov, jnp.atleast_2d(jnp.diagonal(cov, axis1=-2, axis2=-1)))

    def times(self, x: Array) -> Array:
        return matmul(x, self.cov) if self.cov.ndim == 2 else block_products(self.cov, x)

    def inner(self, x: Array, y: Array) -> Array:
        return row_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return x


class DenseSymmetric(NamedTuple):
    """One symmetric matrix: x goes to (cov x + x cov) / 2."""

    cov: Array
    variances: Array

    @classmethod
    def of(cls, cov: Array) -> "DenseSymmetric":
        return cls(cov, jnp.diagonal(cov))

    @property
    def diagonal(self) -> Array:
        return (self.variances[:, None] + self.variances[None]) / 2

    def times(self, x: Array) -> Array:
        return self.symmetrise(matmul(x, self.cov))

    def inner(self, x: Array, y: Array) -> Array:
        return full_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return symmetrise(x)

    def plus(self, ridge: Array) -> "DenseSymmetric":
        identity = jnp.eye(len(self.cov), dtype=self.cov.dtype)
        return DenseSymmetric(self.cov + ridge * identity, self.variances + ridge)

    def pack(self, matrix: Array) -> Array:
        """From a p x p matrix to the variables."""
        return matrix

    def unpack(self, x: Array) -> Array:
        return x


class GatheredSymmetric(NamedTuple):
    """One symmetric matrix on a pattern. `cov` holds the covariance's blocks for that pattern."""

    pattern: Pattern
    cov: Array
    diagonal: Array

    def times(self, x: Array) -> Array:
        return self.symmetrise(self.pattern.times(self.cov, x)).astype(x.dtype)

    def inner(self, x: Array, y: Array) -> Array:
        return full_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return (x + pick(x, self.pattern.mirror)) / 2

    def plus(self, ridge: Array) -> "GatheredSymmetric":
        own = jnp.where(self.pattern.target == self.pattern.source, ridge, 0)[:, None, None]
        cov = self.cov + own * jnp.eye(self.cov.shape[1], dtype=self.cov.dtype)[None]
        return GatheredSymmetric(self.pattern, cov, self.diagonal + ridge)

    def pack(self, matrix: Array) -> Array:
        return pick(matrix, self.pattern.row, self.pattern.column)

    def unpack(self, x: Array) -> Array:
        zeros = jnp.zeros((len(self.pattern.slots),) * 2, x.dtype)
        return zeros.at[self.pattern.row, self.pattern.column].add(x)


class Kronecker(NamedTuple):
    """The Hessian of -log det at the inverse of `cov`: x goes to cov x cov."""

    cov: Array

    @property
    def diagonal(self) -> Array:
        variances = jnp.diagonal(self.cov)
        return jnp.outer(variances, variances)

    def times(self, x: Array) -> Array:
        return self.symmetrise(matmul(matmul(self.cov, x), self.cov))

    def inner(self, x: Array, y: Array) -> Array:
        return full_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return symmetrise(x)


class NormalEquations(NamedTuple):
    """Least squares on an orthonormal design, for each column of (n, p) weighted cells."""

    design: Array
    weights: Array
    ridge: float

    @property
    def diagonal(self) -> Array:
        return jnp.ones((), self.design.dtype)

    def times(self, x: Array) -> Array:
        fitted = self.weights * einsum("nq,jq->nj", self.design, x)
        return einsum("nq,nj->jq", self.design, fitted) + self.ridge * x

    def inner(self, x: Array, y: Array) -> Array:
        return row_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return x
