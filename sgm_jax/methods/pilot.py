"""The pilot estimator (2.2): p independent lassos on the D-trace loss."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sgm_jax.methods import arguments
from sgm_jax.methods.losses import dtrace
from sgm_jax.methods.problem import Fold, Layout, Problem
from sgm_jax.methods.weights import Weights
from sgm_jax.solver.column_lassos import ColumnLassos
from sgm_jax.solver.columns import Columns, compact, densify, diagonal_columns
from sgm_jax.solver.covariance import Covariance, DenseCovariance
from sgm_jax.solver.fista import Lasso, minimise
from sgm_jax.solver.hessians import Columnwise
from sgm_jax.solver.implicit import with_derivative
from sgm_jax.solver.penalty import weigh
from sgm_jax.solver.schedule import on_any_platform
from sgm_jax.solver.sharded import minimise_shared_columns
from sgm_jax.solver.solution import Report, Solution
from sgm_jax.solver.working_set import WorkingSet, minimise_columns, open_working_set


def dense_columns(problem: ColumnLassos, lam: Array) -> Lasso:
    cov = problem.cov.matrix
    eye = jnp.eye(len(cov), dtype=bool)
    penalty = lam if problem.weights is None else weigh(lam, problem.weights)
    if problem.regress:
        return Lasso(Columnwise.of(cov), cov, jnp.where(eye, jnp.inf, penalty))
    return Lasso(Columnwise.of(cov), eye.astype(cov.dtype), penalty)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ColumnProblem:
    """(2.2), or the p regressions of neighbourhood selection."""

    lassos: ColumnLassos
    held_out: Covariance
    layout: Layout = field(metadata={"static": True})

    def _empty(self) -> Array:
        variances = self.lassos.cov.variances
        return jnp.zeros_like(variances) if self.lassos.regress else 1 / variances

    def lambda_max(self) -> Array:
        score = self.lassos.largest_kkt_score(diagonal_columns(self._empty(), 1))
        # The pilot's diagonal is penalised too, which shrinks every gradient by 1 - lam.
        return score if self.lassos.regress else score / (1 + score)

    def start(self) -> Array | WorkingSet:
        if not self.layout.working_sets:
            return jnp.diag(self._empty())
        assert self.layout.width is not None
        return open_working_set(diagonal_columns(self._empty(), self.layout.width))

    def solve(
        self, state: Array | WorkingSet, lam: Array, tol: Array, max_steps: int
    ) -> tuple[Array | WorkingSet, Report]:
        if isinstance(state, WorkingSet):
            mesh = self.layout.mesh
            return minimise_shared_columns(mesh, self.lassos, lam, state, tol, max_steps)
        return minimise(dense_columns(self.lassos, lam), state, tol, max_steps)

    def loss(self, state: Array | WorkingSet) -> Array:
        if self.lassos.regress:
            return self.held_out.quadratic(self.errors(state))
        return dtrace(self.estimate(state), self.held_out)

    def errors(self, state: Array | WorkingSet) -> Array | Columns:
        """For each regression, the combination of the variables that is its residual."""
        if isinstance(state, WorkingSet):
            return state.columns._replace(value=state.columns.unit - state.columns.value)
        return jnp.eye(len(state), dtype=state.dtype) - state

    def estimate(self, state: Array | WorkingSet) -> Array | Columns:
        return state.columns if isinstance(state, WorkingSet) else state


def pilot_problem(fold: Fold, weights: Weights, layout: Layout) -> Problem:
    return ColumnProblem(
        ColumnLassos(fold.train, weights.factors, regress=False), fold.held_out, layout
    )


@partial(jax.jit, static_argnames=("max_steps", "width"))
@arguments.batched(cov=2, lam=0, tol=0, start=2)
def solve_pilot(
    cov: ArrayLike,
    lam: ArrayLike,
    *,
    tol: ArrayLike | None = None,
    max_steps: int = arguments.MAX_STEPS,
    start: ArrayLike | None = None,
    width: int | None = None,
) -> Solution:
    """Minimise `tr(X.T @ cov @ X) / 2 - tr(X) + lam * sum(|X|)`: the paper's (2.2).

    Column j of the result is theta_j. The diagonal is penalised, and the result is not symmetric.

    Args:
        cov: A (p, p) positive semidefinite matrix, used as given.
        lam: The penalty.
        tol: The largest violation of the optimality conditions to accept. By default 1e-4 in
            float32 and 1e-10 in float64.
        max_steps: The step limit.
        start: A (p, p) warm start.
        width: Solve on working sets of at most this many entries a column, not densely. If a
            column needs more, the status is `Status.TOO_NARROW`.

    Returns:
        The estimate, and how its solve ended.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", (2.2).

    >>> cov = jnp.array([[1.0, 0.5], [0.5, 1.0]])
    >>> print(solve_pilot(cov, 0.1).precision.round(2))
    [[ 1.13 -0.47]
     [-0.47  1.13]]
    """
    cov = arguments.covariance(cov)
    return pilot_from(pilot_start(cov, start, width), cov, lam, tol, max_steps)[0]


def pilot_start(cov: Array, start: ArrayLike | None, width: int | None) -> Array | WorkingSet:
    """The solver's state at a user's start, or at the empty graph."""
    (cov,) = arguments.harmless(arguments.is_valid(cov), cov)
    x = arguments.warm_start(start, cov).T
    if width is None:
        return x
    width = arguments.slots(width, cov)
    columns = (
        diagonal_columns(jnp.diagonal(x), width) if start is None else compact(x, x != 0, width)
    )
    return open_working_set(columns)


def pilot_from(
    state: Array | WorkingSet, cov: Array, lam: ArrayLike, tol: ArrayLike | None, max_steps: int
) -> tuple[Solution, Array | WorkingSet]:
    """`solve_pilot` from a solver's state, and the state at its solution."""
    lam = arguments.scalar(lam, cov)
    valid = arguments.is_valid(cov, lam)
    cov, lam = arguments.harmless(valid, cov, lam)
    problem = ColumnLassos(DenseCovariance(cov), None, regress=False)
    fixed, fixed_lam, tol = lax.stop_gradient((problem, lam, arguments.tolerance(tol, cov)))

    if isinstance(state, WorkingSet):
        state, report = on_any_platform(minimise_columns)(fixed, fixed_lam, state, tol, max_steps)
        index, value = state.columns
        lasso = problem.restrict(state.columns, lam)
        x = densify(Columns(index, with_derivative(lasso, arguments.finite(value), report.solved)))
    else:
        lasso = dense_columns(fixed, fixed_lam)
        state, report = on_any_platform(minimise)(lasso, state, tol, max_steps)
        x = with_derivative(dense_columns(problem, lam), arguments.finite(state), report.solved)
    return arguments.solution(x.T, report, valid), state
