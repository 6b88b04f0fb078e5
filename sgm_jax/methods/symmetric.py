"""The symmetric estimator (2.1): a weighted lasso on the D-trace loss.

With unit weights off the diagonal it is the D-trace estimator of Zhang and Zou (2014).
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sgm_jax.methods import arguments
from sgm_jax.methods.losses import dtrace
from sgm_jax.methods.problem import Fold, Layout, Problem
from sgm_jax.methods.weights import Weights, inverse_power, mutual_strength, symmetric_weights
from sgm_jax.solver.batching import when
from sgm_jax.solver.column_lassos import ColumnLassos
from sgm_jax.solver.columns import Columns, compact, densify, diagonal_columns, pick, take
from sgm_jax.solver.covariance import Covariance, DenseCovariance
from sgm_jax.solver.fista import Lasso, minimise
from sgm_jax.solver.hessians import DenseSymmetric, GatheredSymmetric, symmetrise
from sgm_jax.solver.implicit import with_derivative
from sgm_jax.solver.pattern import arrange
from sgm_jax.solver.penalty import steepest, weigh
from sgm_jax.solver.schedule import LANES, on_any_platform, unfused
from sgm_jax.solver.slots import descend_on_slots
from sgm_jax.solver.solution import Report, Solution, Status, largest, worsen_status
from sgm_jax.solver.symmetric_lasso import SymmetricLasso, hessian_on, lasso_on, minimise_symmetric


def dense_lasso(cov: Array, lam: Array, weights: Array) -> Lasso:
    return Lasso(DenseSymmetric.of(cov), jnp.eye(len(cov), dtype=cov.dtype), weigh(lam, weights))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DenseProblem:
    """(2.1) on a p x p matrix. `width` is that of `descend_on_slots`."""

    cov: Array
    held_out: Covariance
    weights: Array
    width: int | None = field(metadata={"static": True})

    def lambda_max(self) -> Array:
        lasso = dense_lasso(self.cov, jnp.ones((), self.cov.dtype), self.weights)
        return steepest(lasso.gradient(self.start()), self.weights)

    def start(self) -> Array:
        return jnp.diag(1 / jnp.diagonal(self.cov))

    def solve(self, state: Array, lam: Array, tol: Array, max_steps: int) -> tuple[Array, Report]:
        lasso = dense_lasso(self.cov, lam, self.weights)
        if self.width is None:
            return minimise(lasso, state, tol, max_steps)
        return minimise(lasso, state, tol, max_steps, partial(descend_on_slots, self.width))

    def loss(self, state: Array) -> Array:
        return dtrace(state, self.held_out)

    def estimate(self, state: Array) -> Array:
        return symmetrise(state)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GrowingProblem:
    """(2.1) on a pattern that is found as it is solved."""

    lasso: SymmetricLasso
    held_out: Covariance
    capacity: int = field(metadata={"static": True})

    def lambda_max(self) -> Array:
        return self.lasso.lambda_max(self.start())

    def start(self) -> Columns:
        return diagonal_columns(1 / self.lasso.cov.variances, self.lasso.weights.index.shape[1])

    def solve(
        self, state: Columns, lam: Array, tol: Array, max_steps: int
    ) -> tuple[Columns, Report]:
        return minimise_symmetric(self.lasso, lam, state, tol, max_steps, self.capacity)

    def loss(self, state: Columns) -> Array:
        return dtrace(state, self.held_out)

    def estimate(self, state: Columns) -> Columns:
        return state


class PilotPatternProblem(NamedTuple):
    """(2.1) on the pairs that both of their columns chose in the pilot, gathered once for all.

    The paper's offset keeps every other pair at zero. A solve at which it does not is `TOO_NARROW`.

    Attributes:
        unit_lasso: The problem at a penalty of 1. Its state is the packed vector of the pattern.
        others: The problem of a column, for the gradient outside the pattern.
        other_weight: The weight there, before the user's factors.
    """

    unit_lasso: Lasso
    held_out: GatheredSymmetric
    others: ColumnLassos
    other_weight: Array

    def lambda_max(self) -> Array:
        inside = steepest(self.unit_lasso.gradient(self.start()), self.unit_lasso.penalty)
        return jnp.maximum(inside, 1 / self.other_weight)

    def start(self) -> Array:
        return self.unit_lasso.linear / self.unit_lasso.hessian.diagonal

    def solve(self, state: Array, lam: Array, tol: Array, max_steps: int) -> tuple[Array, Report]:
        lasso = self.unit_lasso._replace(penalty=weigh(lam, self.unit_lasso.penalty))
        state, report = minimise(lasso, state, tol, max_steps)
        # No covariance exceeds the largest variance, and that bound is usually proof enough.
        bound = jnp.max(self.others.cov.variances) * largest(
            self.held_out.pattern.column_sums(jnp.abs(state))
        )
        gradient = when(
            (bound / self.other_weight > lam) | (self.others.weights is not None),
            lambda: self.others.largest_kkt_score(self.estimate(state), free=jnp.inf),
            bound,
        )
        return state, worsen_status(report, gradient / self.other_weight > lam, Status.TOO_NARROW)

    def loss(self, state: Array) -> Array:
        pattern, blocks, _ = self.held_out
        return pattern.column_sums(
            state * (pattern.times(blocks, state) / 2 - self.unit_lasso.linear)
        )

    def estimate(self, state: Array) -> Columns:
        return self.held_out.pattern.unpack(self.held_out.symmetrise(state))


def dtrace_problem(fold: Fold, weights: Weights, layout: Layout) -> Problem:
    cov = fold.train.matrix
    return DenseProblem(cov, fold.held_out, symmetric_weights(weights, cov), layout.width)


def sgm_problem(fold: Fold, weights: Weights, layout: Layout) -> Problem:
    """The second stage, which is sparse if its pilot is."""
    if layout.capacity is None:
        return dtrace_problem(fold, weights, layout)
    assert isinstance(weights.pilot, Columns)
    listed, other_weight = mutual_strength(weights.pilot), weights.offset**-weights.power
    if layout.growth:
        own = inverse_power(listed.value, weights.offset, weights.power).at[:, 0].set(0)
        lasso = SymmetricLasso(
            fold.train, listed._replace(value=own), other_weight, weights.factors
        )
        return GrowingProblem(lasso, fold.held_out, layout.capacity)
    pattern = arrange(listed, layout.capacity)
    own = unfused(
        inverse_power(unfused(pattern.pack(listed.value, 1)), weights.offset, weights.power)
    )
    if weights.factors is not None:
        own = weigh(own, pick(weights.factors, pattern.column, pattern.row))
    own = jnp.where(pattern.diagonal, 0, jnp.where(pattern.filled, own, jnp.inf))
    return PilotPatternProblem(
        lasso_on(fold.train, pattern, own),
        hessian_on(jax.tree.map(unfused, fold.held_out), pattern),
        ColumnLassos(fold.train, weights.factors, regress=False),
        other_weight,
    )


@partial(jax.jit, static_argnames=("max_steps", "width"))
@arguments.batched(cov=2, lam=0, weights=2, tol=0, start=2)
def solve_sgm(
    cov: ArrayLike,
    lam: ArrayLike,
    weights: ArrayLike,
    *,
    tol: ArrayLike | None = None,
    max_steps: int = arguments.MAX_STEPS,
    start: ArrayLike | None = None,
    width: int | None = None,
) -> Solution:
    """Minimise `tr(X @ cov @ X) / 2 - tr(X) + lam * sum(weights * |X|)` over symmetric X: (2.1).

    Args:
        cov: A (p, p) positive semidefinite matrix, used as given.
        lam: The penalty.
        weights: (p, p). A weight of 0 frees its entry. `inf` forbids it, even at `lam = 0`.
        tol, max_steps, start: As for `solve_pilot`.
        width: Solve on a pattern of at most this many entries a column, not densely. If a column
            needs more, the status is `Status.TOO_NARROW`.

    Returns:
        The estimate, and how its solve ended.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", (2.1).

    >>> cov = jnp.array([[1.0, 0.5], [0.5, 1.0]])
    >>> print(solve_sgm(cov, 0.1, 1 - jnp.eye(2)).precision.round(2))
    [[ 1.27 -0.53]
     [-0.53  1.27]]
    """
    cov = arguments.covariance(cov)
    lam = arguments.scalar(lam, cov)
    weights = arguments.matrix("weights", weights, cov)
    valid = arguments.is_valid(cov, lam, weights)
    cov, lam, weights = arguments.harmless(valid, cov, lam, symmetrise(weights))
    tol, x = arguments.tolerance(tol, cov), arguments.warm_start(start, cov)
    # A pilot is a good start once the entries that it has only one way round are dropped.
    x = jnp.where((x != 0) & (x.T != 0), symmetrise(x), 0)

    if width is None:
        lasso = dense_lasso(cov, lam, weights)
        x, report = on_any_platform(minimise)(*lax.stop_gradient((lasso, x, tol)), max_steps)
        x = with_derivative(lasso, arguments.finite(x), report.solved)
        return arguments.solution(symmetrise(x), report, valid)

    width, one = arguments.slots(width, cov), arguments.scalar(1, cov)
    capacity = len(cov) * (-(-width // LANES)) ** 2
    ones = diagonal_columns(jnp.full(len(cov), one), 1)
    problem = SymmetricLasso(DenseCovariance(cov), ones, one, weights)
    fixed = lax.stop_gradient((problem, lam, compact(x, x != 0, width), tol))
    columns, report = on_any_platform(minimise_symmetric)(*fixed, max_steps, capacity)
    pattern = arrange(columns, capacity)
    lasso = lasso_on(
        problem.cov, pattern, weigh(lam, pattern.pack(take(weights, columns.index), jnp.inf))
    )
    x = with_derivative(lasso, pattern.pack(arguments.finite(columns.value), 0), report.solved)
    return arguments.solution(densify(pattern.unpack(lasso.hessian.symmetrise(x))), report, valid)
