"""Missing-value codes, outlying cells and outlying rows. A Gaussian table is left as it is."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.inputs import Floats, Mask
from sgm_jax.tuning.folds import CLIP

# Fewer rows than this do not show what is ordinary.
FEWEST_TO_JUDGE = 20
# The chance that a Gaussian table is changed at all.
FALSE_ALARM = 1e-3
# The robust deviation is this quantile of the distances from the median, over its Gaussian value.
# So no more than a tenth of a column is ever called outlying. On Gaussian data it is as precise as
# a standard deviation from `EFFICIENCY` times the rows.
BULK, GAUSSIAN_BULK, EFFICIENCY = 0.9, 1.645, 0.64
# The median absolute deviation of a standard Gaussian, and its efficiency.
GAUSSIAN_MAD, MAD_EFFICIENCY = 0.6745, 0.37
# If more than this share of a column would be clipped, those cells are a tail or a subgroup, and
# their size matters. The deviation then takes them in, by so many rounds of Winsorising.
TAIL, WINSORISINGS = 0.03, 30
# A row is wild if, in most columns, it is outlying and alone holds this share of the variance.
WILD_SHARE = 0.02
# A row is shrunk to this many robust deviations above the median of the log distances.
ROW_CLIP = 4.0
# The ridge of the Mahalanobis distance, in units of p / n. With less, a cluster of outlying rows
# would explain itself; with more, a common factor would dominate the distance.
DISTANCE_RIDGE = 0.1

# The mean absolute value, the skewness and the kurtosis of a few hundred Gaussian cells stay in
# these ranges. Codes or outliers in any share of a column take one of them out.
GAUSSIAN_MOMENTS = (0.72, 0.9), (-0.6, 0.6), (2.0, 5.0)

# A code lies this many times as far from its column's median as any real value: a 9 among answers
# from 1 to 5. Among a few distinct values such as counts or doses that is common, so there a
# number that is not all nines must lie much farther out.
FAR, VERY_FAR, FEW_VALUES = 3.0, 20.0, 10
NINES = re.compile(r"-?9+(\.9+)?")
# A survey has a few codes, such as "refused" and "not asked". More far values are a tail.
MOST_CODES = 3


class Bounded(NamedTuple):
    """A table with its outliers pulled in, and where they were."""

    table: Floats
    clipped_columns: Mask
    shrunk_rows: Mask
    wild_rows: Mask


def _sorted_distances(table: Floats) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """The columns' medians, their (p, n) ascending distances from them, and their counts."""
    ordered = table.T.copy()
    ordered.sort()
    columns = np.arange(len(ordered))
    count = np.full(len(ordered), len(table))
    if np.isnan(ordered[:, -1]).any():
        count = np.maximum(len(table) - np.isnan(ordered).sum(axis=1), 1)
    median = ordered[columns, (count - 1) // 2] / 2 + ordered[columns, count // 2] / 2
    ordered -= median[:, None]
    np.abs(ordered, out=ordered).sort()
    return median, ordered, count


def looks_gaussian(scores: Floats) -> bool:
    """A quick test, without sorting, that standardised columns hold no codes and no outliers."""
    n, squares = len(scores), scores * scores
    if squares.max() > CLIP**2 or _excess(squares.sum(axis=1), ROW_CLIP).any():
        return False
    pairs = (squares, scores), (squares, squares)
    moments = [np.sqrt(squares).sum(axis=0), *(np.einsum("ij,ij->j", *pair) for pair in pairs)]
    return all(
        low * n < moment.min() and moment.max() < high * n
        for moment, (low, high) in zip(moments, GAUSSIAN_MOMENTS, strict=True)
    )


def missing_codes(table: Floats) -> tuple[list[float], Mask | None]:
    """The values that repeat far outside the rest of their columns, and their cells."""
    median, distances, count = _sorted_distances(table)
    outer = distances[:, count.min() // 2 :]
    jumps = (outer[:, 1:] >= FAR * outer[:, :-1]) & (outer[:, :-1] > 0)
    cells: Counter[float] = Counter()
    columns: Counter[float] = Counter()
    beyond = np.zeros(table.shape, bool)
    for j in np.flatnonzero(jumps.any(axis=1) & (count >= FEWEST_TO_JUDGE)):
        own, column = distances[j, count[j] // 2 : count[j]], table[:, j]
        edge = own[:-1][(own[1:] >= FAR * own[:-1]) & (own[:-1] > 0)].min(initial=np.inf)
        distance = np.abs(column - median[j])
        beyond[:, j] = distance > edge
        values, repeats = np.unique(column[beyond[:, j]], return_counts=True)
        varied = len(np.unique(column[distance <= edge])) > FEW_VALUES
        very_far = np.abs(values - median[j]) >= VERY_FAR * edge
        if len(values) <= MOST_CODES and (
            varied or all(very_far | np.vectorize(_is_nines, [bool])(values))
        ):
            cells.update(dict(zip(values.tolist(), repeats.tolist(), strict=True)))
            columns.update(values.tolist())
    # Two columns of counts may end in the same number by chance.
    codes = [
        value
        for value, times in cells.items()
        if times >= (2 if _is_nines(value) or columns[value] == 1 else 3)
        and (times > columns[value] or 2 * columns[value] > (table == value).any(axis=0).sum())
    ]
    if not codes:
        return [], None
    # A code in one column may be a real value in another, as an age of 99 is.
    coded, distance = np.isin(table, codes), np.abs(table - median)
    farthest = np.where(coded | np.isnan(table), 0, distance).max(axis=0)
    return sorted(codes), coded & (((distance >= FAR / 2 * farthest) & (farthest > 0)) | beyond)


def _is_nines(value: float) -> bool:
    return NINES.fullmatch(f"{value:.15g}") is not None


def _beyond_chance(count: int, degrees: Floats | float) -> Floats:
    """About the size that `count` draws of Student's t exceed only by a false alarm."""
    return np.asarray(np.sqrt(degrees * np.expm1(2 * math.log(count / FALSE_ALARM) / degrees)))


def _excess(squares: Floats, alarm: Floats | float) -> Floats:
    """How far each log distance is above its bound. Zeros, unless one is `alarm` deviations out."""
    logs = np.log(np.maximum(squares, np.finfo(float).tiny)) / 2
    logs -= np.median(logs)
    deviation = np.median(np.abs(logs)) / GAUSSIAN_MAD
    if not logs.max() > alarm * deviation > 0:
        return np.zeros_like(logs)
    return np.asarray(np.maximum(logs - ROW_CLIP * deviation, 0))


def _mahalanobis(scores: Floats) -> Floats:
    """Each row's squared distance from the others, in their own ridged metric."""
    n, p = scores.shape
    ridge = DISTANCE_RIDGE * p
    if n > p:
        whitened = scores @ np.linalg.inv(scores.T @ scores + ridge * np.eye(p))
        leverage = np.einsum("ij,ij->i", whitened, scores)
    else:
        leverage = 1 - ridge * np.diag(np.linalg.inv(scores @ scores.T + ridge * np.eye(n)))
    return np.asarray(leverage / (1 - leverage))


def _shrinkage(scores: Floats) -> Floats:
    """The factor that brings each row within a bounded distance of the centre."""
    n, p = scores.shape
    gaps = np.isnan(scores)
    scores, fill = np.where(gaps, 0, scores), p / np.maximum(p - gaps.sum(axis=1), 1)
    # The plain norm is cheap, but a common factor gives it a long tail even on Gaussian rows.
    if not _excess(fill * np.einsum("ij,ij->i", scores, scores), ROW_CLIP).any():
        return np.ones(n)
    alarm = _beyond_chance(n, MAD_EFFICIENCY * n)
    return np.asarray(np.exp(-_excess(fill * _mahalanobis(scores), alarm)))


def _winsorised(distances: Floats, deviation: Floats, rounds: int) -> Floats:
    """Towards the deviation of each column when it is clipped at `CLIP` of that same deviation."""
    for _ in range(rounds):
        scores = np.minimum(distances / deviation[:, None], CLIP)
        deviation = deviation * np.sqrt(np.nanmean(scores**2, axis=1))
    return deviation


def varies_once(table: Floats, scores: Floats) -> Mask:
    """The columns in which all cells but one are equal, whose edges would rest on that row."""
    once = np.maximum(scores.max(axis=0), -scores.min(axis=0)) ** 2 > FEWEST_TO_JUDGE - 2
    for j in np.flatnonzero(once):
        counts = np.unique(table[~np.isnan(table[:, j]), j], return_counts=True)[1]
        once[j] = len(counts) == 2 and counts.min() == 1
    return once


def bound(table: Floats) -> Bounded:
    """Clip outlying cells, and then shrink outlying rows towards the medians.

    A column whose robust deviation is 0, as a rare binary item's is, is neither judged nor changed.
    """
    median, distances, count = _sorted_distances(table)
    columns, no_rows = np.arange(len(median)), np.zeros(len(table), bool)
    deviation = distances[columns, (BULK * (count - 1)).astype(int)] / GAUSSIAN_BULK
    judged = (deviation > 0) & (count >= FEWEST_TO_JUDGE)
    if not judged.any():
        return Bounded(table, judged, no_rows, no_rows)
    alarm = _beyond_chance(table.size, EFFICIENCY * np.maximum(count, FEWEST_TO_JUDGE))
    clipped = judged & (distances[columns, count - 1] > alarm * deviation)
    if clipped.any():
        # A column with a narrow peak has a small robust deviation, though no cell is far out.
        wider = _winsorised(distances[clipped], deviation[clipped], 2)
        clipped[clipped] = distances[columns, count - 1][clipped] > alarm[clipped] * wider
        tailed = clipped & (
            np.sum(distances > CLIP * deviation[:, None], axis=1) > np.maximum(TAIL * count, 3)
        )
        deviation[tailed] = _winsorised(distances[tailed], deviation[tailed], WINSORISINGS)
        clipped &= distances[columns, count - 1] > CLIP * deviation
    scores = (table - median) / np.where(judged, deviation, np.inf)
    scores, wild = scores if judged.all() else scores[:, judged], no_rows
    if clipped.any():
        far = np.maximum(alarm[judged], math.sqrt(WILD_SHARE * len(table)))
        wild = np.sum(np.abs(scores) > far, axis=1) > max(judged.sum() / 2, 1)
        limit = np.where(clipped, CLIP, np.inf)[judged]
        scores = np.clip(scores, -limit, limit)
    factor = _shrinkage(scores)
    if clipped.any() or factor.min() < 1:
        table = table.copy()
        table[:, judged] = median[judged] + scores * factor[:, None] * deviation[judged]
    return Bounded(table, clipped, factor < 1, wild)
