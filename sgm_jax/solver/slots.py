"""Steps on a dense symmetric lasso that touch only the entries that can move.

The weights need not single out a pattern, as those of (2.1) do, so each run picks its own entries.
The growing pattern of `symmetric_lasso.py` was no faster on D-trace, whose columns are much wider.
Whoever calls it checks the optimality conditions over all of them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.columns import Columns, compact, densify, mirrored, pick, take
from sgm_jax.solver.covariance import DenseCovariance
from sgm_jax.solver.fista import Lasso, descend
from sgm_jax.solver.hessians import DenseSymmetric, full_inner
from sgm_jax.solver.schedule import current

# An entry whose gradient is this share of its penalty may join during the run.
MAY_JOIN = 0.95
# A product on slots beats a dense one while they are below this share of a column.
FULLEST = 0.25


class SlottedSymmetric(NamedTuple):
    """The Hessian in the slots of `Columns`. `mirror` counts slots through all columns."""

    cov: Array
    index: Array  # type: ignore[assignment]
    mirror: Array
    diagonal: Array

    def times(self, x: Array) -> Array:
        return self.symmetrise(DenseCovariance(self.cov).within(Columns(self.index, x)))

    def inner(self, x: Array, y: Array) -> Array:
        return full_inner(x, y)

    def symmetrise(self, x: Array) -> Array:
        return (x + pick(x.ravel(), self.mirror)) / 2


def descend_on_slots(
    width: int, problem: Lasso, x: Array, gradient: Array, tol: Array, budget: Array
) -> tuple[Array, Array]:
    """`descend`, on `width` slots for each column. It is dense if some column needs more.

    It is dense on an accelerator too, where `combine` is a dense product.
    """
    if not current().gathers:
        return descend(problem, x, gradient, tol, budget)
    hessian = problem.hessian
    assert isinstance(hessian, DenseSymmetric)
    keep = (x != 0) | (jnp.abs(gradient) > MAY_JOIN * problem.penalty)
    keep |= keep.T

    def on_slots() -> tuple[Array, Array]:
        index, value = columns = compact(x, keep, width)
        own = jnp.arange(index.size, dtype=jnp.int32).reshape(index.shape)
        mirror = jnp.where(columns.used, mirrored(Columns(index, own).only(columns.used)), own)
        slotted = SlottedSymmetric(hessian.cov, index, mirror, take(hessian.diagonal, index))
        penalty = jnp.where(columns.used, take(problem.penalty, index), jnp.inf)
        lasso = Lasso(slotted, take(problem.linear, index), penalty)
        value, steps = descend(lasso, value, take(gradient, index), tol, budget)
        return densify(Columns(index, value)), steps

    fits = jnp.max(jnp.sum(keep, axis=1, dtype=x.dtype)) < min(width, FULLEST * len(x))
    return lax.cond(fits, on_slots, lambda: descend(problem, x, gradient, tol, budget))
