"""Check one replicate, and take its units out in float64, before float32 sees it."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgm_jax.data import diagnostics
from sgm_jax.data.inputs import Floats, listed
from sgm_jax.tuning.folds import Recipe

FEWEST_ROWS = 3
# A column that varies by less than this share of its size varies by rounding.
CONSTANT = 4 * np.finfo(float).eps
# On the correlation scale: what rounding to float32 or to six digits can leave.
ASYMMETRY = 1e-5


class Facts(NamedTuple):
    """What is known of a replicate before it is fitted.

    Attributes:
        location, scale: What was subtracted from each column, and what it was divided by.
    """

    n: float
    location: Floats
    scale: Floats
    missing: int = 0
    notes: tuple[str, ...] = ()


def _require_finite(
    what: str, bad: NDArray[np.bool_], kind: str, names: Sequence[Hashable]
) -> None:
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(f"{what} has {kind} value in row {row}, column {names[column]!r}")


def _require_rows(what: str, count: float, fewest: int) -> None:
    if not count >= fewest:
        raise ValueError(f"too few rows: {what} has {count:g}, and at least {fewest} are needed")


def _standardise(rows: Floats, seen: NDArray[np.bool_]) -> tuple[Floats, Floats, Floats]:
    """Scores with 0 for missing and constant cells, means, and deviations with 0 for a constant."""
    count = seen.sum(axis=0)
    filled = np.where(seen, rows, 0)
    # Dividing by the largest cell first keeps the squares within range.
    size = np.maximum(np.abs(filled).max(axis=0), np.finfo(float).tiny)
    filled /= size
    mean = filled.sum(axis=0) / np.maximum(count, 1)
    filled -= mean
    filled *= seen
    deviation = np.sqrt(np.einsum("ij,ij->j", filled, filled) / np.maximum(count - 1, 1))
    deviation[
        np.ptp(np.where(seen, filled, filled[seen.argmax(axis=0), np.arange(len(size))]), axis=0)
        <= CONSTANT
    ] = 0
    filled /= np.where(deviation > 0, deviation, np.inf)
    return filled, mean * size, deviation * size


def _constant_note(constant: NDArray[np.bool_], names: Sequence[Hashable]) -> list[str]:
    columns = [names[i] for i in np.flatnonzero(constant).tolist()]
    return [f"constant or empty columns are isolated nodes: {listed(columns)}"] if columns else []


def clean_rows(
    data: Any, validation: Any, names: Sequence[Hashable], recipe: Recipe
) -> tuple[Floats, NDArray[np.bool_], Facts]:
    """The rows of `data` and then `validation` without their units, and which of them to use."""
    rows = np.asarray(data, float)
    _require_finite("data", np.isinf(rows), "an infinite", names)
    seen = ~np.isnan(rows)
    usable = seen.any(axis=1)
    _require_rows("data", usable.sum(), FEWEST_ROWS)
    missing = int(seen.size - seen.sum())
    notes = diagnostics.looks_like_covariance(rows)
    if missing:
        notes.append(f"{missing} of {seen.size} cells are missing; every observed cell is used")

    scores, location, deviation = _standardise(rows, seen)
    if recipe.robust and recipe.transform is None:
        wild = diagnostics.wild_rows(
            np.where(seen | (deviation == 0), scores, np.nan) if missing else scores
        )
        if len(wild):
            notes.append(
                f"wild rows are left out: {listed(wild)} (from 0); robust=False keeps them"
            )
            usable[wild] = False
            scores, location, deviation = _standardise(rows, seen & usable[:, None])
    n, p = int(usable.sum()), len(names)
    constant = deviation == 0
    if constant.all():
        raise ValueError("every column of data is constant")
    notes += _constant_note(constant, names)
    if recipe.transform is None:
        notes += diagnostics.heavy_tails(scores, names)
    complete = scores[seen[:, ~constant].all(axis=1) & usable] if missing else scores
    correlation = None
    if recipe.form and diagnostics.can_show_sums(len(complete), p):
        centred = complete - complete.mean(axis=0)
        correlation = centred.T @ centred / len(centred)
    dependent = diagnostics.dependences(scores, correlation, names)

    scale = np.where(constant | (not recipe.standardize), 1, deviation)
    if validation is not None:
        validation = np.asarray(validation, float)
        _require_finite("validation", np.isinf(validation), "an infinite", names)
        scored = ~np.isnan(validation).all(axis=1)
        if unscored := int(np.isnan(validation).sum()):
            notes.append(f"{unscored} of {validation.size} validation cells are missing")
            missing += unscored
        _require_rows("validation", scored.sum(), 2)
        rows, usable = np.vstack([rows, validation]), np.append(usable, scored)
    rows = (rows - location) / scale
    rows[:, constant] = 0
    rows[~usable] = 0
    return rows, usable, Facts(n, location, scale, missing, (*notes, *dependent))


def _check_covariance(what: str, matrix: Any, names: Sequence[Hashable]) -> Floats:
    matrix = np.asarray(matrix, float)
    if not np.isfinite(matrix.sum()):
        _require_finite(what, ~np.isfinite(matrix), "a non-finite", names)
    if negative := [names[i] for i in np.flatnonzero(np.diag(matrix) < 0).tolist()]:
        raise ValueError(f"{what} has a negative variance in columns {listed(negative)}")
    return matrix


def _rescale(what: str, matrix: Floats, scale: Floats, names: Sequence[Hashable]) -> Floats:
    """`matrix / outer(scale, scale)`, which must be symmetric."""
    scaled = matrix * (1 / scale)
    scaled *= (1 / scale)[:, None]
    # A random vector finds any asymmetry, in a fraction of the time that a transpose takes.
    probe = np.random.default_rng(0).standard_normal(len(scale))
    if np.abs(scaled @ probe - probe @ scaled).max() > ASYMMETRY:
        gap = np.abs(scaled - scaled.T)
        i, j = divmod(int(gap.argmax()), len(gap))
        if gap[i, j] > ASYMMETRY * max(1, np.abs(scaled).max()):
            raise ValueError(
                f"{what} is not symmetric: entry ({names[i]!r}, {names[j]!r}) is {matrix[i, j]:g}, "
                f"and its mirror is {matrix[j, i]:g}"
            )
        scaled = (scaled + scaled.T) / 2
    return scaled


def clean_covariances(
    cov: Any, validation: Any, n: float, names: Sequence[Hashable], standardize: bool
) -> tuple[Floats, Floats, Facts]:
    """Both matrices on the first's correlation scale. Without `validation`, the first twice."""
    _require_rows("n", n, 2)
    cov = _check_covariance("cov", cov, names)
    constant = np.diag(cov) == 0
    if constant.all():
        raise ValueError("every variance in cov is zero")
    deviation = np.where(constant, 1, np.sqrt(np.diag(cov)))
    train = held_out = _rescale("cov", cov, deviation, names)
    if validation is not None:
        held_out = _rescale(
            "validation", _check_covariance("validation", validation, names), deviation, names
        )
    sums = train if diagnostics.can_show_sums(n, len(names)) else None
    dependent = diagnostics.dependences(train, sums, names)
    if constant.any():
        lone = constant | constant[:, None]
        train, held_out = (np.where(lone, np.eye(len(names)), m) for m in (train, held_out))
    if not standardize:
        train, held_out = (m * np.outer(deviation, deviation) for m in (train, held_out))
    scale = deviation if standardize else np.ones(len(names))
    notes = (*_constant_note(constant, names), *dependent)
    return train, held_out, Facts(n, np.zeros(len(names)), scale, 0, notes)
