"""Neighbourhood selection (Meinshausen and Buehlmann, 2006): a lasso for each variable."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import Array

from sgm_jax.methods.path import Adaptation, Fold, Layout, Path
from sgm_jax.methods.pilot import ColumnPath
from sgm_jax.methods.weights import inverse_power, with_prior
from sgm_jax.solver.column_lassos import ColumnLassos
from sgm_jax.solver.columns import Matrix, densify
from sgm_jax.solver.hessians import symmetrise
from sgm_jax.solver.working_set import WorkingSet


def regression_path(fold: Fold, layout: Layout) -> Path:
    """The path of the coefficients themselves."""
    return ColumnPath(ColumnLassos(fold.train, fold.prior, regress=True), fold.held_out, layout)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NeighborhoodPath(ColumnPath):
    """Joins the regressions: an edge needs `both` of its ends to choose it, or either."""

    both: bool = field(metadata={"static": True})

    def estimate(self, state: Array | WorkingSet) -> Matrix:
        errors = self.errors(state)
        # Row j of a precision matrix is (e_j - coefficients_j) / residual variance_j.
        one = densify(errors) / self.problem.cov.quadratic(errors)[:, None]
        mean = symmetrise(one)
        if self.both:
            return jnp.where((one != 0) & (one.T != 0), mean, 0)
        return mean


def regression_weights(adaptation: Adaptation | None, prior: Array | None, like: Array) -> Array:
    """Each coefficient's weight comes from its own pilot, so these are not symmetric."""
    if adaptation is None:
        return with_prior(jnp.ones_like(like), prior)
    pilot, offset, power = adaptation
    return with_prior(inverse_power(jnp.abs(densify(pilot)), offset, power), prior)


def neighborhood_path(
    both: bool, fold: Fold, adaptation: Adaptation | None, layout: Layout
) -> Path:
    weights = fold.prior
    if adaptation is not None:
        weights = regression_weights(adaptation, fold.prior, fold.train.matrix)
    problem = ColumnLassos(fold.train, weights, regress=True)
    return NeighborhoodPath(problem, fold.held_out, layout, both)
