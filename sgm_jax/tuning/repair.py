"""Keep a tuned estimate safely positive definite.

The true precision matrix has no eigenvalue below 1 / (the covariance's largest). An estimate with
one below half of that implies variances far too large, and is raised to that floor.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.methods.path import as_matrix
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
    build_fold,
    by_fold,
    last_fold,
)

SAFE_SHARE = 0.5
# Above this p the eigendecompositions of (3.1) take too long, and the diagonal is shifted instead.
LARGEST_PROJECTED = 1000


class Checked(NamedTuple):
    """An estimate, and what is known of its eigenvalues.

    Attributes:
        safe: No eigenvalue is below `SAFE_SHARE * floor`.
        definite: None is below zero.
        lift: Where p is too large for (3.1): what the diagonal must gain to meet the floor.
    """

    precision: Matrix
    report: Report
    floor: Array
    safe: Array
    definite: Array
    lift: Array


def inspect(spec: Spec, prior: Array | None, sample: Sample, estimate: Estimate) -> Checked:
    fold = build_fold(last_fold(by_fold(sample)), estimate.knobs.ridge, prior)
    floor = 1 / top_eigenvalue(fold.train)
    precision, report = estimate.precision, estimate.last.report
    if len(sample.scale) > LARGEST_PROJECTED:
        bottom = bottom_bound(precision)
        return Checked(
            precision, report, floor, bottom > SAFE_SHARE * floor, bottom > 0, floor - bottom
        )
    precision = densify(precision)
    safe = exceeds(precision, SAFE_SHARE * floor)
    definite = lax.cond(safe, lambda: safe, lambda: exceeds(precision, 0))
    return Checked(precision, report, floor, safe, definite, jnp.zeros_like(floor))


def repair(
    spec: Spec, prior: Array | None, sample: Sample, estimate: Estimate, checked: Checked
) -> Checked:
    precision, knobs = checked.precision, estimate.knobs
    checked = checked._replace(definite=jnp.array(True))
    if isinstance(precision, Columns):
        lifted = precision.value + checked.lift * precision.unit
        return checked._replace(precision=Columns(precision.index, lifted))
    if len(precision) > LARGEST_PROJECTED:
        return checked._replace(precision=precision + checked.lift * jnp.eye(len(precision)))

    whole = last_fold(by_fold(sample))
    cov = as_matrix(build_fold(whole, knobs.ridge, prior).train)
    penalty = weigh(
        estimate.last.lam, dense_weights(adapt(estimate.pilot, whole.n, knobs), prior, cov)
    )
    tol = (1 - ROUNDING_SHARE) * knobs.tol
    precision, report = minimise_definite(
        cov, penalty, checked.floor, precision, tol, spec.max_steps
    )
    report = report._replace(steps=checked.report.steps + report.steps)
    return checked._replace(precision=precision, report=report)
