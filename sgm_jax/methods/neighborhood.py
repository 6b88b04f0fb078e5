"""Neighbourhood selection (Meinshausen and Buehlmann, 2006): a lasso for each variable."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array

from sgm_jax.methods.pilot import ColumnProblem
from sgm_jax.methods.problem import Fold, Layout, Problem
from sgm_jax.methods.weights import Weights, inverse_power
from sgm_jax.solver.column_lassos import ColumnLassos
from sgm_jax.solver.columns import Matrix, densify
from sgm_jax.solver.hessians import symmetrise
from sgm_jax.solver.working_set import WorkingSet


def regression_problem(fold: Fold, weights: Weights, layout: Layout) -> Problem:
    """The regressions, with their coefficients as the estimate."""
    return ColumnProblem(
        ColumnLassos(fold.train, weights.factors, regress=True), fold.held_out, layout
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NeighborhoodProblem(ColumnProblem):
    """Joins the regressions: an edge needs `both` of its ends to choose it, or either."""

    both: bool = field(metadata={"static": True})

    def estimate(self, state: Array | WorkingSet) -> Matrix:
        errors = self.errors(state)
        # Row j of a precision matrix is (e_j - coefficients_j) / residual variance_j.
        one = densify(errors) / self.lassos.cov.quadratic(errors)[:, None]
        mean = symmetrise(one)
        if self.both:
            return jnp.where((one != 0) & (one.T != 0), mean, 0)
        return mean


def regression_weights(weights: Weights, like: Array) -> Array:
    """Each coefficient's weight comes from its own pilot, so these are not symmetric."""
    if weights.pilot is None:
        return weights.with_factors(jnp.ones_like(like))
    size = jnp.abs(densify(weights.pilot))
    return weights.with_factors(inverse_power(size, weights.offset, weights.power))


def neighborhood_problem(both: bool, fold: Fold, weights: Weights, layout: Layout) -> Problem:
    own = weights.factors
    if weights.pilot is not None:
        own = regression_weights(weights, fold.train.matrix)
    lassos = ColumnLassos(fold.train, own, regress=True)
    return NeighborhoodProblem(lassos, fold.held_out, layout, both)
