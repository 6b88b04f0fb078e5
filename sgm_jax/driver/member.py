"""One replicate's result on the host."""

from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.cleaning import Facts
from sgm_jax.driver import devices
from sgm_jax.driver.chunk import Chunk, Outcome, _variances
from sgm_jax.solver.columns import Columns
from sgm_jax.solver.covariance import DenseCovariance
from sgm_jax.solver.solution import Status
from sgm_jax.tuning.criteria import Curve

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


class Member(NamedTuple):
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


def refused(p: int, reason: str) -> Member:
    return Member(np.full(p, np.nan), np.full(p, np.nan), (reason,))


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


def _tried(curve: Any) -> Curve:
    """The curve's points, from the largest penalty down."""
    order = np.argsort(-curve.lam, kind="stable")[: np.count_nonzero(~np.isnan(curve.lam))]
    return Curve(*(part[order] for part in curve))


def _blocked(curve: Any) -> bool:
    """Whether the score was still falling where the estimates turned indefinite."""
    return len(curve.lam) > 1 and bool(
        np.isinf(curve.score[curve.score.argmin() + 1 :]).all() & np.isinf(curve.score[-1])
    )


@jax.jit
def _last_folds(matrices: jax.Array) -> jax.Array:
    return matrices[:, -1:]


def collect(chunk: Chunk, outcome: Outcome, facts: dict[int, Facts]) -> dict[int, Member]:
    """Fetch the results of the members that `facts` has, by their place in the chunk."""
    sample, variances = outcome.sample, None
    correlation = sample.train.matrix if isinstance(sample.train, DenseCovariance) else None
    if correlation is not None and correlation.shape[1] > 1:
        correlation = _last_folds(correlation)
    if outcome.rescaled.any():
        variances = devices.apply(chunk.plan, _variances, chunk.active, sample)
    outcome = outcome._replace(estimate=outcome.estimate._replace(precision=None), sample=None)  # type: ignore[arg-type]
    wanted = outcome, correlation, variances, sample.scale, sample.effective_n
    leaves, structure = jax.tree.flatten(devices.fetch(wanted))

    members = {}
    for place, known in facts.items():
        own, correlation, variances, scale, effective_n = jax.tree.unflatten(
            structure, (leaf[place] for leaf in leaves)
        )
        estimate, bottom = own.estimate, own.bottom
        knobs, last, repaired = estimate.knobs, estimate.last, bool(own.repaired)
        member = Member(
            known.location,
            known.scale * scale,
            known.notes,
            status=int(own.status),
            estimate=_symmetric(_triplets(own.precision)),
            correlation=None if correlation is None else correlation[0],
            stretch=own.stretch,
            curve1=_tried(last.curve),
            deviations=np.sqrt(variances) if own.rescaled else None,
            n=known.n,
            effective_n=_decimal(effective_n[-1]),
            covariates=known.covariates,
            missing=known.missing,
            lam1=_decimal(last.lam),
            ridge=_decimal(knobs.ridge),
            score=float(last.score),
            steps=int(own.report.steps),
            residual=float(own.report.residual),
            definite=repaired or bool(bottom.definite),
            repaired=repaired,
            floor=float(bottom.floor),
            lift=float(bottom.lift) if repaired else 0.0,
        )
        if (first := estimate.first) is not None:
            member = member._replace(
                pilot=_triplets(estimate.pilot),
                curve0=_tried(first.curve),
                lam0=_decimal(first.lam),
                pilot_ridge=_decimal(knobs.pilot_ridge),
                power=_decimal(knobs.power),
                offset=float(knobs.offset),
                steps=member.steps + int(first.report.steps),
                residual=max(member.residual, float(first.report.residual)),
            )
        if _blocked(member.curve1):
            member = member._replace(notes=(*member.notes, BLOCKED))
        assert member.estimate is not None
        if chunk.settings.tunes and 1 < len(known.scale) >= len(member.estimate.row):
            member = member._replace(notes=(*member.notes, EMPTY))
        members[place] = member
    return members


def _decimal(value: Any) -> float:
    """The shortest decimal that rounds to `value`, so that a float32 0.05 comes back as 0.05."""
    return float(str(value))
