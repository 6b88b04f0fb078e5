"""What is done to a tuned estimate afterwards: the eigenvalue repair, and `sgm-joint`'s pooling.

An estimate that is not safely definite implies variances far too large, and is raised to the floor.
"""

import jax.numpy as jnp
from jax import Array

from sgm_jax.methods.joint import pool_diagonal
from sgm_jax.methods.sgm import SAFE_SHARE
from sgm_jax.methods.symmetric import dense_lasso
from sgm_jax.methods.weights import mutual_strength, symmetric_weights
from sgm_jax.solver.batching import when
from sgm_jax.solver.columns import Columns, Matrix, compact, densify, take
from sgm_jax.solver.covariance import Covariance
from sgm_jax.solver.definite import minimise_definite
from sgm_jax.solver.pattern import arrange
from sgm_jax.solver.solution import Report, Status, worsen_status
from sgm_jax.solver.spectrum import exceeds, smallest_eigenvalue_bound, top_eigenvalue
from sgm_jax.solver.symmetric_lasso import lasso_on
from sgm_jax.tuning.config import Config, Hyperparameters
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.penalty import ROUNDING_SHARE, prepare
from sgm_jax.tuning.stages import Selection

# Above this p the eigendecompositions of (3.1) take too long, and the diagonal is shifted instead.
LARGEST_PROJECTED = 1024


def _fitted(sample: Sample, hyper: Hyperparameters) -> Covariance:
    return prepare(sample.whole, hyper.rescaling, hyper.ridge, sample.p).train


def check_eigenvalues(
    _: None, factors: Array | None, sample: Sample, hyper: Hyperparameters, precision: Matrix
) -> tuple[Array, Array, Array, Array]:
    """The floor; whether the estimate is safe, and definite; and for a large p, what it lacks."""
    floor = 1 / top_eigenvalue(_fitted(sample, hyper), sample.mask)
    large = len(sample.mask) > LARGEST_PROJECTED
    if large and isinstance(precision, Columns):
        least = smallest_eigenvalue_bound(precision)
        return floor, least > SAFE_SHARE * floor, least > 0, floor - least
    matrix, zero = densify(precision), jnp.zeros_like(floor)

    def look_closer() -> tuple[Array, Array]:
        return exceeds(matrix, 0), floor - smallest_eigenvalue_bound(matrix) if large else zero

    safe = exceeds(matrix, SAFE_SHARE * floor)
    return floor, safe, *when(~safe, look_closer, (safe, zero))


def _project(
    config: Config, factors: Array | None, sample: Sample, best: Selection, wanted: Array
) -> tuple[Matrix, Report]:
    """Solve (3.1) at the chosen penalty: on the pilot's pattern, if the search kept to that."""
    hyper, layout, cov = best.hyper, config.layout, _fitted(sample, best.hyper)
    weights = symmetric_weights(best.weights(factors), cov.matrix)
    lasso = dense = dense_lasso(cov.matrix, best.choice.lam, weights)
    if layout.capacity is not None and not layout.growth:
        assert best.pilot is not None and isinstance(best.pilot.estimate, Columns)
        slots = mutual_strength(best.pilot.estimate)
        pattern = arrange(slots, layout.capacity)
        penalty = pattern.pack(take(dense.penalty, slots.index), jnp.inf)
        lasso = lasso_on(cov, pattern, penalty)
    tol = jnp.where(wanted, (1 - ROUNDING_SHARE) * hyper.tol, jnp.inf)
    x, multiplier, report = minimise_definite(
        lasso, best.floor, densify(best.precision), tol, config.max_steps
    )
    if layout.width is None or layout.capacity is None:
        return x, report
    beyond = (x == 0) & (jnp.abs(dense.gradient(x) - multiplier) > dense.penalty + hyper.tol)
    narrow = jnp.any(beyond) & (report.residual <= tol)
    narrow |= jnp.max(jnp.count_nonzero(x, axis=1)) > layout.width
    return compact(x, x != 0, layout.width), worsen_status(report, narrow, Status.TOO_NARROW)


def raise_eigenvalues(
    config: Config,
    factors: Array | None,
    sample: Sample,
    best: Selection,
    lift: Array,
    wanted: Array,
) -> Selection:
    """The selection, with its estimate raised to the floor. Unless `wanted`, it will be dropped."""
    precision, report, p = best.precision, best.choice.report, len(sample.mask)

    if p <= LARGEST_PROJECTED:
        precision, own = _project(config, factors, sample, best, wanted)
        report = own._replace(steps=report.steps + own.steps)
    elif isinstance(precision, Columns):
        precision = Columns(precision.index, precision.value + lift * precision.unit)
    else:
        precision += lift * jnp.eye(p, dtype=lift.dtype)
    return best._replace(
        precision=precision,
        choice=best.choice._replace(report=report),
        status=jnp.maximum(best.status, report.status),
        definite=wanted,
        repaired=wanted,
        lift=lift,
    )


def pool(
    _: None, factors: Array | None, sample: Sample, hyper: Hyperparameters, precision: Matrix
) -> tuple[Matrix, Array]:
    """`pool_diagonal`, in the data's own units."""
    log_units = sample.log_units + jnp.log(sample.scale / hyper.rescaling)
    return pool_diagonal(precision, log_units, sample.whole.n, sample.mask)
