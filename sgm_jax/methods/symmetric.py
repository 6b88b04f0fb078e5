"""The symmetric estimator (2.1): a weighted lasso on the D-trace loss.

With unit weights off the diagonal it is the D-trace estimator of Zhang and Zou (2014).
"""

from dataclasses import dataclass, field, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sgm_jax.methods import arguments
from sgm_jax.methods.losses import dtrace
from sgm_jax.methods.path import Adaptation, Fold, Layout, Path
from sgm_jax.methods.weights import dense_weights, inverse_power, mutual_strength, with_prior
from sgm_jax.solver.backend import LANES
from sgm_jax.solver.candidates import leading
from sgm_jax.solver.column_lassos import ColumnLassos
from sgm_jax.solver.columns import Columns, Matrix, compact, densify, pick
from sgm_jax.solver.covariance import Covariance, DenseCovariance
from sgm_jax.solver.fista import Lasso, minimise
from sgm_jax.solver.hessians import DenseSymmetric, GatheredSymmetric, Hessian, symmetrise
from sgm_jax.solver.implicit import attach
from sgm_jax.solver.pattern import Pattern, arrange
from sgm_jax.solver.penalty import steepest, violation, weigh
from sgm_jax.solver.slots import descend_on_slots
from sgm_jax.solver.solution import Report, Solution, Status, flag, largest


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SymmetricPath:
    """The path of (2.1), on a dense matrix or on a pattern.

    Attributes:
        identity, weights: In the Hessians' layout.
        least_top: The penalty below which an entry outside the pattern might be wanted.
        width: On a dense matrix, the slots for `descend_on_slots`.
    """

    hessian: Hessian
    held_out: DenseCovariance | GatheredSymmetric | None
    identity: Array
    weights: Array
    least_top: Array | float = 0.0
    width: int | None = field(default=None, metadata={"static": True})

    def lasso(self, lam: Array) -> Lasso:
        return Lasso(self.hessian, self.identity, weigh(lam, self.weights))

    def top(self) -> Array:
        gradient = self.hessian.times(self.start()) - self.identity
        return jnp.maximum(steepest(gradient, self.weights), self.least_top)

    def start(self) -> Array:
        return self.identity / self.hessian.diagonal

    def solve(self, state: Array, lam: Array, tol: Array, max_steps: int) -> tuple[Array, Report]:
        return minimise(
            self.lasso(lam), state, tol, max_steps, partial(descend_on_slots, self.width)
        )

    def loss(self, state: Array) -> Array:
        if isinstance(self.held_out, GatheredSymmetric):
            pattern, blocks, _ = self.held_out
            return pattern.column_sums(state * (pattern.times(blocks, state) / 2 - self.identity))
        assert self.held_out is not None
        return dtrace(state, self.held_out)

    def estimate(self, state: Array) -> Matrix:
        state = self.hessian.tie(state)
        if isinstance(self.hessian, GatheredSymmetric):
            return self.hessian.pattern.unpack(state)
        return state


def on_matrix(cov: Array, held_out: Array | None, weights: Array) -> SymmetricPath:
    scoring = None if held_out is None else DenseCovariance(held_out)
    return SymmetricPath(DenseSymmetric(cov), scoring, jnp.eye(len(cov), dtype=cov.dtype), weights)


def _gather(cov: Covariance, pattern: Pattern) -> GatheredSymmetric:
    variances = pick(cov.variances, pattern.row)
    diagonal = (variances + pick(variances, pattern.mirror)) / 2
    return GatheredSymmetric(pattern, pattern.blocks(cov), diagonal)


def on_pattern(
    cov: Covariance, held_out: Covariance | None, weights: Columns, capacity: int
) -> SymmetricPath:
    """The path with every entry outside the used slots of `weights` held at zero."""
    pattern = arrange(weights, capacity)
    return SymmetricPath(
        _gather(cov, pattern),
        None if held_out is None else _gather(held_out, pattern),
        pattern.pack(weights.unit, 0),
        pattern.pack(weights.value, jnp.inf),
    )


def dtrace_path(fold: Fold, adaptation: Adaptation | None, layout: Layout) -> Path:
    cov = fold.train.matrix
    path = on_matrix(cov, fold.held_out.matrix, dense_weights(adaptation, fold.prior, cov))
    return replace(path, width=layout.width)


def sgm_path(fold: Fold, adaptation: Adaptation | None, layout: Layout) -> Path:
    """The second stage. Given a capacity, it keeps to the pairs that the pilot chose twice."""
    if layout.capacity is None:
        return dtrace_path(fold, adaptation, layout)
    assert adaptation is not None and isinstance(adaptation.pilot, Columns)
    offset, power = adaptation.offset, adaptation.power
    index, strength = mutual_strength(adaptation.pilot)
    prior = None if fold.prior is None else pick(fold.prior, index[:, :1], index)
    weights = with_prior(inverse_power(strength, offset, power), prior).at[:, 0].set(0)
    path = on_pattern(fold.train, fold.held_out, Columns(index, weights), layout.capacity)
    return replace(path, least_top=offset**power)


def pattern_is_enough(fold: Fold, adaptation: Adaptation, estimate: Columns, lam: Array) -> Array:
    """Whether the optimality conditions hold at every pair outside the estimate's slots."""
    problem = ColumnLassos(fold.train, fold.prior, regress=False)
    ease = adaptation.offset**adaptation.power
    # No covariance exceeds the largest variance. With the paper's offset, that is proof enough.
    bound = jnp.max(fold.train.variances) * largest(jnp.sum(jnp.abs(estimate.value), axis=1))
    return lax.cond(
        (bound * ease <= lam) & (fold.prior is None),
        lambda: jnp.array(True),
        lambda: problem.strongest_pull(estimate, free=jnp.inf) * ease <= lam,
    )


@partial(jax.jit, static_argnames=("max_steps", "width"))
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
        width: Solve only for the pairs that are among the `width` likeliest in both their columns,
            by weight and correlation. If another is needed, the status is `Status.TOO_NARROW`.

    >>> cov = jnp.array([[1.0, 0.5], [0.5, 1.0]])
    >>> print(solve_sgm(cov, 0.1, 1 - jnp.eye(2)).precision.round(2))
    [[ 1.27 -0.53]
     [-0.53  1.27]]
    """
    cov = arguments.covariance(cov)
    lam = arguments.scalar("lam", lam, cov)
    weights = arguments.matrix("weights", weights, cov)
    valid = arguments.is_valid(cov, lam, weights)
    tol = arguments.lenient(arguments.tolerance(tol, cov), valid)
    path = full = on_matrix(cov, None, symmetrise(weights))
    x = full.start()
    if start is not None:
        x = arguments.matrix("start", start, cov)
        # A pilot is a good start once the entries that it has only one way round are dropped.
        x = jnp.where((x != 0) & (x.T != 0), symmetrise(x), 0)

    if width is not None:
        width = arguments.slots(width, cov)
        # Among like weights, the more correlated pair comes first.
        ease = (1 + jnp.abs(cov) / full.hessian.diagonal) / jnp.abs(full.weights)
        lightest = leading(jnp.fill_diagonal(lax.stop_gradient(ease), 0, inplace=False), width - 1)
        chosen = compact(full.weights, lightest & lightest.T, width)
        path = on_pattern(DenseCovariance(cov), None, chosen, len(cov) * (-(-width // LANES)) ** 2)
        assert isinstance(path.hessian, GatheredSymmetric)
        x = path.hessian.pattern.pack(pick(x, chosen.index[:, :1], chosen.index), 0)

    x, report = minimise(*lax.stop_gradient((path.lasso(lam), x, tol)), max_steps)
    if width is not None:
        lasso, dense = lax.stop_gradient((full.lasso(lam), densify(path.estimate(x))))
        residual = largest(violation(dense, lasso.gradient(dense), lasso.penalty))
        outside = (residual > tol) & (report.status == Status.CONVERGED.value)
        report = flag(report._replace(residual=residual), outside, Status.TOO_NARROW)
    x = attach(path.lasso(lam), x, report.status == Status.CONVERGED.value)
    return arguments.solution(densify(path.estimate(x)), report, valid)
