"""Things in a table that its owner should know of. Clean data gives none."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.inputs import Floats, listed

# A row is wild when its typical cell lies this many robust deviations out (a Gaussian row's lies
# 0.67 out), and it alone holds this share of the typical column's variance.
WILD_DISTANCE, WILD_SHARE = 6.0, 0.02
# More wild rows than this share are a part of the data, and fewer rows than this cannot tell.
MOST_WILD, FEWEST_TO_JUDGE = 0.05, 20
# The interquartile range of a standard Gaussian.
GAUSSIAN_QUARTILES = 1.349
# A Gaussian column's kurtosis is 3, and passes this in about one sample in a million.
HEAVY_KURTOSIS = 12.0
# An eigenvalue or a difference of correlations below this is rounding.
EXACT = 1e-6


def wild_rows(scores: Floats) -> NDArray[np.intp]:
    """The rows that would bend every correlation. `scores` is standardised, with any NaN."""
    n, p = scores.shape
    squares = np.nan_to_num(scores**2)
    # The second test is cheap, and the first needs a sort.
    suspects = np.flatnonzero(np.mean(squares > max(WILD_SHARE * n, 4), axis=1) >= 0.5)
    if n < FEWEST_TO_JUDGE or p < 2 or len(suspects) == 0:
        return suspects[:0]
    low, middle, high = np.nanpercentile(scores, [25, 50, 75], axis=0)
    far = np.abs(scores[suspects] - middle) * GAUSSIAN_QUARTILES > WILD_DISTANCE * (high - low)
    wild = suspects[np.mean(far & (high > low), axis=1) > 0.5]
    return wild if len(wild) <= MOST_WILD * n else wild[:0]


def heavy_tails(scores: Floats, names: Sequence[Hashable]) -> list[str]:
    """`scores` is standardised, with 0 for a missing cell."""
    squares = scores * scores
    kurtosis = np.einsum("ij,ij->j", squares, squares) / len(scores)
    heavy = [names[i] for i in np.argsort(-kurtosis) if kurtosis[i] > HEAVY_KURTOSIS]
    if not heavy:
        return []
    return [
        f"heavy tails or outliers in columns {listed(heavy)}; consider the normal-scores transform"
    ]


def looks_like_covariance(rows: Floats) -> list[str]:
    n, p = rows.shape
    if n != p or not np.all(np.diag(rows) > 0) or not np.allclose(rows, rows.T, atol=0):
        return []
    return ["the data are square and symmetric; if they are a covariance, use fit_covariance"]


def _duplicates(vectors: Floats) -> list[tuple[int, int]]:
    """Pairs of columns equal up to sign. Sorting by a random projection brings them together."""
    key = np.abs(np.random.default_rng(0).standard_normal(len(vectors)) @ vectors)
    order = np.argsort(key, kind="stable")
    length = np.sqrt(np.einsum("ij,ij->j", vectors, vectors))[order]
    near = np.flatnonzero((np.diff(key[order]) <= 10 * EXACT * length[1:]) & (length[1:] > 0))
    left, right = vectors[:, order[near]], vectors[:, order[near + 1]]
    same = (
        np.abs(np.einsum("ij,ij->j", left, right)) >= (1 - EXACT) * length[near] * length[near + 1]
    )
    return sorted(
        (min(pair), max(pair))
        for pair in zip(order[near][same], order[near + 1][same], strict=True)
    )


def can_show_sums(n: float, p: int) -> bool:
    """With fewer rows, chance alone makes the correlation matrix nearly singular."""
    return n > 1.1 * p + 5


def dependences(
    vectors: Floats, correlation: Floats | None, names: Sequence[Hashable]
) -> list[str]:
    """Duplicates among the columns of `vectors`, and exact sums if given their correlation."""
    notes = []
    pairs = _duplicates(vectors)
    if pairs:
        notes.append(f"duplicate columns: {listed([(names[i], names[j]) for i, j in pairs])}")
    if correlation is None:
        return notes
    own = np.setdiff1d(np.flatnonzero(np.diag(correlation) > 0), [j for _, j in pairs])
    shifted = correlation[np.ix_(own, own)] if len(own) < len(names) else correlation.copy()
    shifted[np.diag_indices(len(own))] -= EXACT
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:
        values, directions = np.linalg.eigh(shifted)
        part = np.sum(directions[:, np.abs(values + EXACT) < EXACT] ** 2, axis=1)
        if tied := [names[i] for i in own[part > EXACT]]:
            notes.append(
                f"columns {listed(tied)} have an exact linear dependence, which links them all; "
                "leave one of them out"
            )
    return notes
