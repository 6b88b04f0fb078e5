"""Standardising in float64, whatever the size of the units."""

from typing import NamedTuple

import numpy as np

from sgm_jax.data.inputs import Floats

# A column that varies by less than this share of its size varies by rounding.
CONSTANT = 4 * np.finfo(float).eps


class Scores(NamedTuple):
    """A standardised table. Missing cells hold 0, and so does a constant column's deviation."""

    values: Floats
    location: Floats
    deviation: Floats

    def of(self, table: Floats) -> Floats:
        """Another table on the same scale. A missing cell stays missing."""
        return (table - self.location) / np.where(self.deviation > 0, self.deviation, np.inf)


def standardise(table: Floats) -> Scores:
    low, high = (np.nan_to_num(end.reduce(table)) for end in (np.fmin, np.fmax))
    # Dividing by the largest cell first keeps the squares within range.
    size = np.maximum(np.maximum(high, -low), np.finfo(float).tiny)
    scores, gaps = table / size, np.isnan(table)
    count = np.maximum(len(table) - (gaps.sum(axis=0) if gaps.any() else 0), 1)
    np.copyto(scores, 0, where=gaps)
    mean = scores.sum(axis=0) / count
    scores -= mean
    np.copyto(scores, 0, where=gaps)
    deviation = np.sqrt(np.einsum("ij,ij->j", scores, scores) / np.maximum(count - 1, 1))
    deviation[high / size - low / size <= CONSTANT] = 0
    scores *= 1 / np.where(deviation > 0, deviation, np.inf)
    return Scores(scores, mean * size, deviation * size)


def normal_scores(table: Floats) -> Floats:
    """The Gaussian quantiles of each column's mid-ranks. They keep its order in float32 too."""
    from scipy.special import ndtri

    table = table.copy()
    for column in table.T:
        seen = ~np.isnan(column)
        _, which, counts = np.unique(column[seen], return_inverse=True, return_counts=True)
        column[seen] = ndtri((np.cumsum(counts) - (counts - 1) / 2) / (seen.sum() + 1))[which]
    return table
