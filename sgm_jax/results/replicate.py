"""One replicate's result on the host."""

from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.cleaning import Metadata
from sgm_jax.data.inputs import Labels
from sgm_jax.runtime import devices
from sgm_jax.solver.columns import Columns
from sgm_jax.solver.covariance import DenseCovariance
from sgm_jax.solver.solution import Status
from sgm_jax.tuning.criteria import Curve
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.settings import Penalties, Settings
from sgm_jax.tuning.stages import Selection

BLOCKED = (
    "smaller penalties gave estimates that could not be scored, so the graph may be too sparse"
)
EMPTY = (
    "the graph came out empty, since no edge improved the criterion; the rows may be too few or "
    "too dependent to show one. Use more rows or fewer columns, or give a smaller lam1 to explore"
)


class Triplets(NamedTuple):
    """The nonzero entries of a matrix."""

    row: NDArray[np.int32]
    column: NDArray[np.int32]
    value: NDArray[Any]


class Replicate(NamedTuple):
    """`Fit` documents these. Matrices are on the correlation scale."""

    location: NDArray[Any]
    scale: NDArray[Any]
    notes: tuple[str, ...]
    status: int = Status.INVALID
    estimate: Triplets | None = None
    pilot: Triplets | None = None
    correlation: NDArray[Any] | None = None
    stretch: NDArray[Any] | None = None
    deviations: NDArray[Any] | None = None
    curve0: Curve | None = None
    curve1: Curve | None = None
    n: float = np.nan
    effective_n: float = np.nan
    missing: int = 0
    covariates: int = 0
    lam0: float = np.nan
    lam1: float = np.nan
    ridge: float = np.nan
    pilot_ridge: float = np.nan
    power: float = np.nan
    offset: float = np.nan
    score: float = np.nan
    steps: int = 0
    residual: float = np.nan
    definite: bool = False
    repaired: bool = False
    floor: float = np.nan
    lift: float = 0.0


def refused(p: int, reason: str) -> Replicate:
    return Replicate(np.full(p, np.nan), np.full(p, np.nan), (reason,))


def _triplets(matrix: Any) -> Triplets:
    values: Any = matrix.value if isinstance(matrix, Columns) else matrix
    place = np.flatnonzero(values != 0)
    column, row = np.divmod(place.astype(np.int32), values.shape[1])
    if isinstance(matrix, Columns):
        row = np.ravel(matrix.index)[place]
    return Triplets(row, column, values.reshape(-1)[place])


def _symmetric(entries: Triplets) -> Triplets:
    """One triangle, mirrored: fused arithmetic may round mirrored entries differently."""
    row, column, value = (part[entries.row <= entries.column] for part in entries)
    off = row < column
    return Triplets(
        np.append(row, column[off]), np.append(column, row[off]), np.append(value, value[off])
    )


def _tried(choice: Any, given: Penalties, number: int, folds: int) -> tuple[float, Any]:
    """The chosen penalty, and the curve's points from the largest penalty down.

    Penalties that the user gave come back as they were given, not rounded to float32.
    """
    curve, lam = choice.curve, _decimal(choice.lam)
    order = np.argsort(-curve.lam, kind="stable")[: np.count_nonzero(~np.isnan(curve.lam))]
    curve = Curve(*(part[order] for part in curve))
    if given is not None:
        grids = np.atleast_2d(given)
        grid: Any = np.sort(grids[number % len(grids)])[::-1]
        lam, curve = (
            float(grid[np.abs(grid - lam).argmin()]),
            curve._replace(lam=grid[: len(order)]),
        )
    return lam, curve._replace(folds=curve.folds[:, :folds])


def _blocked(curve: Any) -> bool:
    """Whether the score was still falling where the estimates turned indefinite."""
    return len(curve.lam) > 1 and bool(
        np.isinf(curve.score[curve.score.argmin() + 1 :]).all() & np.isinf(curve.score[-1])
    )


@jax.jit
def _last_folds(matrices: jax.Array) -> jax.Array:
    return matrices[:, -1:]


def collect(
    settings: Settings,
    sample: Sample,
    best: Selection,
    metadata: dict[int, Metadata],
    numbers: Labels,
) -> dict[int, Replicate]:
    """Fetch the results of the replicates that have `metadata`, by their place in the chunk."""
    folds = sample.folds
    correlation = folds.train.matrix if isinstance(folds.train, DenseCovariance) else None
    if correlation is not None and correlation.shape[1] > 1:
        correlation = _last_folds(correlation)
    wanted = best, correlation, sample.scale, folds.effective_n, folds.share
    leaves, structure = jax.tree.flatten(devices.fetch(wanted))
    return {
        place: _replicate(
            settings,
            numbers[place],
            own,
            *jax.tree.unflatten(structure, (x[place] for x in leaves)),
        )
        for place, own in metadata.items()
    }


def _replicate(
    settings: Settings,
    number: int,
    metadata: Metadata,
    best: Any,
    correlation: NDArray[Any] | None,
    scale: NDArray[Any],
    effective_n: NDArray[Any],
    shares: NDArray[Any],
) -> Replicate:
    hyper, last, notes = best.hyper, best.choice, metadata.notes
    if settings.rule.rows == "folds" and not shares.any():
        # No rows were held out, so there is no loss.
        nothing = np.full_like(last.curve.score, np.nan)
        last = last._replace(score=np.nan, curve=last.curve._replace(score=nothing, error=nothing))
    scored = len(np.trim_zeros(shares, "b"))
    estimate = _symmetric(_triplets(best.precision))
    lam1, curve1 = _tried(last, settings.lam1, number, scored)
    rescaled = bool(np.any(hyper.rescaling != 1))
    if correlation is not None:
        correlation = (
            correlation[0] * np.outer(*[hyper.rescaling] * 2) if rescaled else correlation[0]
        )
    if _blocked(curve1):
        notes += (BLOCKED,)
    if settings.tunes and 1 < len(scale) >= len(estimate.row):
        notes += (EMPTY,)
    replicate = Replicate(
        metadata.location,
        metadata.scale * scale / hyper.rescaling,
        notes,
        status=int(best.status),
        estimate=estimate,
        correlation=correlation,
        stretch=best.stretch,
        deviations=best.deviations if rescaled else None,
        curve1=curve1,
        n=metadata.n,
        effective_n=_decimal(effective_n[-1]),
        missing=metadata.missing,
        covariates=metadata.covariates,
        lam1=lam1,
        ridge=_decimal(hyper.ridge) if settings.ridge is None else settings.ridge,
        score=float(last.score),
        steps=int(last.report.steps),
        residual=float(last.report.residual),
        definite=bool(best.definite),
        repaired=bool(best.repaired),
        floor=float(best.floor),
        lift=float(best.lift),
    )
    if best.pilot_choice is None:
        return replicate
    lam0, curve0 = _tried(best.pilot_choice, settings.lam0, number, scored)
    return replicate._replace(
        pilot=_triplets(best.pilot),
        curve0=curve0,
        lam0=lam0,
        pilot_ridge=_decimal(best.pilot_ridge),
        power=_decimal(hyper.power),
        offset=float(best.offset),
        steps=replicate.steps + int(best.pilot_choice.report.steps),
        residual=max(replicate.residual, float(best.pilot_choice.report.residual)),
    )


def _decimal(value: Any) -> float:
    """The shortest decimal that rounds to `value`, so that a float32 0.05 comes back as 0.05."""
    return float(str(value))
