"""The Hessians of the losses, on a dense covariance and on gathered blocks of one."""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from sgm_jax.solver.columns import Columns, pick
from sgm_jax.solver.covariance import DenseCovariance
from sgm_jax.solver.pattern import Pattern
from sgm_jax.solver.products import einsum, matmul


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


class DenseColumns(NamedTuple):
    """Independent columns, one in each row of x."""

    cov: Array

    @property
    def diagonal(self) -> Array:
        return jnp.diagonal(self.cov)

    def times(self, x: Array) -> Array:
        return matmul(x, self.cov)

    def inner(self, x: Array, y: Array) -> Array:
        return row_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return x


class GatheredColumns(NamedTuple):
    """Independent columns, each on the block of the covariance that its slots select."""

    blocks: Array

    @property
    def diagonal(self) -> Array:
        return jnp.diagonal(self.blocks, axis1=1, axis2=2)

    def times(self, x: Array) -> Array:
        return einsum("jab,jb->ja", self.blocks, x)

    def inner(self, x: Array, y: Array) -> Array:
        return row_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return x


class DenseSymmetric(NamedTuple):
    """One symmetric matrix: x goes to (cov x + x cov) / 2."""

    cov: Array

    @property
    def diagonal(self) -> Array:
        variances = jnp.diagonal(self.cov)
        return (variances[:, None] + variances) / 2

    def times(self, x: Array) -> Array:
        return self.symmetrise(matmul(x, self.cov))

    def inner(self, x: Array, y: Array) -> Array:
        return full_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return symmetrise(x)


class GatheredSymmetric(NamedTuple):
    """One symmetric matrix on a pattern, with the covariance's blocks for that pattern."""

    pattern: Pattern
    blocks: Array
    diagonal: Array

    def times(self, x: Array) -> Array:
        return self.symmetrise(self.pattern.times(self.blocks, x))

    def inner(self, x: Array, y: Array) -> Array:
        return full_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return (x + pick(x, self.pattern.mirror)) / 2


class SlottedSymmetric(NamedTuple):
    """One symmetric matrix in the slots of `Columns`. `mirror` counts slots through all columns."""

    cov: DenseCovariance
    index: Array  # type: ignore[assignment]
    mirror: Array
    diagonal: Array

    def times(self, x: Array) -> Array:
        return self.symmetrise(self.cov.within(Columns(self.index, x)))

    def inner(self, x: Array, y: Array) -> Array:
        return full_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return (x + pick(x.ravel(), self.mirror)) / 2


class Kronecker(NamedTuple):
    """The Hessian of -log det at the inverse of `cov`: x goes to cov x cov."""

    cov: Array

    @property
    def diagonal(self) -> Array:
        variances = jnp.diagonal(self.cov)
        return variances[:, None] * variances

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
