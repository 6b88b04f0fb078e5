"""What is done to a tuned estimate afterwards: the eigenvalue repair, and `sgm-joint`'s pooling.

The true precision matrix has no eigenvalue below 1 / (the covariance's largest). An estimate with
one below half of that implies variances far too large, and is raised to that floor.
"""

import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.methods.joint import pool_diagonal
from sgm_jax.methods.weights import Weights, symmetric_weights
from sgm_jax.solver.columns import Columns, Matrix, densify
from sgm_jax.solver.covariance import Covariance
from sgm_jax.solver.definite import minimise_definite
from sgm_jax.solver.penalty import weigh
from sgm_jax.solver.solution import Report
from sgm_jax.solver.spectrum import exceeds, smallest_eigenvalue_bound, top_eigenvalue
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.stages import ROUNDING_SHARE, Config, Hyperparameters, Selection, prepare

# Sampling error alone takes an estimate a little below the floor, and that needs no repair.
SAFE_SHARE = 0.5
# Above this p the eigendecompositions of (3.1) take too long, and the diagonal is shifted instead.
LARGEST_PROJECTED = 1000


def _fitted(sample: Sample, hyper: Hyperparameters) -> Covariance:
    return prepare(sample.whole, hyper, hyper.ridge, sample.p).train


def check_eigenvalues(
    _: None, factors: Array | None, sample: Sample, hyper: Hyperparameters, precision: Matrix
) -> tuple[Array, Array, Array, Array]:
    """The floor; whether the estimate is safe, and definite; and for a large p, what it lacks."""
    floor, large = 1 / top_eigenvalue(_fitted(sample, hyper)), len(sample.mask) > LARGEST_PROJECTED
    if large and isinstance(precision, Columns):
        least = smallest_eigenvalue_bound(precision)
        return floor, least > SAFE_SHARE * floor, least > 0, floor - least
    matrix, zero = densify(precision), jnp.zeros_like(floor)

    def look_closer() -> tuple[Array, Array]:
        return exceeds(matrix, 0), floor - smallest_eigenvalue_bound(matrix) if large else zero

    safe = exceeds(matrix, SAFE_SHARE * floor)
    definite, lift = lax.cond(safe, lambda: (safe, zero), look_closer)
    return floor, safe, definite, lift


def raise_eigenvalues(
    config: Config,
    factors: Array | None,
    sample: Sample,
    best: Selection,
    lift: Array,
    wanted: Array,
) -> Selection:
    """The selection, with its estimate raised to the floor if that is `wanted`."""
    precision, report, hyper, p = best.precision, best.choice.report, best.hyper, len(sample.mask)
    lift = jnp.where(wanted, lift, 0)

    def project(start: Array) -> tuple[Array, Report]:
        """Solve (3.1) at the chosen penalty."""
        cov = _fitted(sample, hyper).matrix
        weights = symmetric_weights(Weights(factors, best.pilot, best.offset, hyper.power), cov)
        penalty, tol = weigh(best.choice.lam, weights), (1 - ROUNDING_SHARE) * hyper.tol
        raised, own = minimise_definite(
            cov, penalty, best.floor, start, tol, config.max_steps, config.layout.width
        )
        return raised, own._replace(steps=report.steps + own.steps)

    if p <= LARGEST_PROJECTED:
        precision, report = lax.cond(wanted, project, lambda x: (x, report), densify(precision))
    elif isinstance(precision, Columns):
        precision = Columns(precision.index, precision.value + lift * precision.unit)
    else:
        precision += lift * jnp.eye(p, dtype=lift.dtype)
    return best._replace(
        precision=precision,
        choice=best.choice._replace(report=report),
        status=jnp.maximum(best.status, report.status),
        definite=best.definite | wanted,
        repaired=wanted,
        lift=lift,
    )


def pool(
    _: None, factors: Array | None, sample: Sample, hyper: Hyperparameters, precision: Matrix
) -> tuple[Matrix, Array]:
    """`pool_diagonal`, in the data's own units."""
    log_units = sample.log_units + jnp.log(sample.scale / hyper.rescaling)
    return pool_diagonal(precision, log_units, sample.whole.n, sample.mask)
