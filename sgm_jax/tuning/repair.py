"""Keep a tuned estimate safely positive definite.

The true precision matrix has no eigenvalue below 1 / (the covariance's largest). An estimate with
one below half of that implies variances far too large, and is raised to that floor.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.methods.weights import dense_weights
from sgm_jax.solver.columns import Columns, Matrix, densify
from sgm_jax.solver.definite import minimise_definite
from sgm_jax.solver.penalty import weigh
from sgm_jax.solver.solution import Report
from sgm_jax.solver.spectrum import bottom_bound, exceeds, top_eigenvalue
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.stages import (
    ROUNDING_SHARE,
    Estimate,
    Spec,
    adapt,
    reported_fold,
)

SAFE_SHARE = 0.5
# Above this p the eigendecompositions of (3.1) take too long, and the diagonal is shifted instead.
LARGEST_PROJECTED = 1000


class Bottom(NamedTuple):
    """What is known of an estimate's smallest eigenvalue.

    Attributes:
        safe: It is above `SAFE_SHARE * floor`.
        definite: It is above zero.
        lift: Where p is too large for (3.1): what the diagonal must gain to meet the floor.
    """

    floor: Array
    safe: Array
    definite: Array
    lift: Array


def find_bottom(sample: Sample, estimate: Estimate) -> Bottom:
    floor = 1 / top_eigenvalue(reported_fold(sample, estimate.knobs, None).train)
    precision, large = estimate.precision, len(sample.scale) > LARGEST_PROJECTED
    if large and isinstance(precision, Columns):
        least = bottom_bound(precision)
        return Bottom(floor, least > SAFE_SHARE * floor, least > 0, floor - least)
    matrix, zero = densify(precision), jnp.zeros_like(floor)

    def look_closer() -> tuple[Array, Array]:
        return exceeds(matrix, 0), floor - bottom_bound(matrix) if large else zero

    safe = exceeds(matrix, SAFE_SHARE * floor)
    return Bottom(floor, safe, *lax.cond(safe, lambda: (safe, zero), look_closer))


def repair(
    spec: Spec,
    prior: Array | None,
    sample: Sample,
    estimate: Estimate,
    bottom: Bottom,
    wanted: Array,
) -> tuple[Matrix, Report]:
    """The estimate, raised to its floor if that is `wanted`, and its last stage's report."""
    precision, report, knobs = estimate.precision, estimate.last.report, estimate.knobs
    p = len(sample.scale)
    if p > LARGEST_PROJECTED:
        lift = jnp.where(wanted, bottom.lift, 0)
        if isinstance(precision, Columns):
            return Columns(precision.index, precision.value + lift * precision.unit), report
        return precision + lift * jnp.eye(p, dtype=lift.dtype), report

    def project(start: Array) -> tuple[Array, Report]:
        cov = reported_fold(sample, knobs, prior).train.matrix
        weights = dense_weights(adapt(estimate.pilot, sample.n[-1], knobs), prior, cov)
        penalty, tol = weigh(estimate.last.lam, weights), (1 - ROUNDING_SHARE) * knobs.tol
        raised, own = minimise_definite(
            cov, penalty, bottom.floor, start, tol, spec.max_steps, spec.layout.width
        )
        return raised, own._replace(steps=report.steps + own.steps)

    return lax.cond(wanted, project, lambda start: (start, report), densify(precision))
