"""Missing cells for the solver that keeps the rows, and so cannot use each pair's own rows.

A cell is replaced by its regression on the columns that are most correlated with its own. The
variance that the regression leaves is given back on the diagonal, as in the E step of EM.
"""

import math

import numpy as np

from sgm_jax.data.inputs import Floats, Labels

# The columns that predict a cell. A sparse graph needs few, and each cell costs their cube.
PREDICTORS = 8
# The correlations of at most this many pairs are held at once.
BLOCK_ENTRIES = 2**22
# Pairs seen on different rows can give an indefinite block. Its eigenvalues are kept above this
# multiple of the missing share over the root of n, which is about their error.
EIGENVALUE_FLOOR = 0.5


def _correlations(left: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Each pair's correlation over its own rows, and the number of those."""
    seen_left, seen_right = (~np.isnan(side) * 1.0 for side in (left, right))
    left, right = np.nan_to_num(left), np.nan_to_num(right)
    size = np.sqrt(((left**2).T @ seen_right) * (seen_left.T @ right**2))
    return left.T @ right / np.maximum(size, np.finfo(float).tiny), seen_left.T @ seen_right


def _predictors(scores: Floats, columns: Labels) -> list[Labels]:
    """Only correlations beyond chance count, or the held-out rows would reward the noise."""
    p = scores.shape[1]
    correlation, count = _correlations(scores[:, columns], scores)
    evidence = -(count - 3) * np.log1p(-np.minimum(correlation**2, 1 - 1e-12))
    evidence[np.arange(len(columns)), columns] = 0
    best = np.argpartition(-evidence, min(PREDICTORS, p - 1))[:, :PREDICTORS]
    return [own[row[own] > 2 * math.log(10 * p)] for own, row in zip(best, evidence, strict=True)]


def _predict(column: Floats, predictors: Floats) -> tuple[Floats, Floats]:
    """The conditional means and variances of the column's missing cells."""
    block = np.column_stack([column, predictors])
    values, vectors = np.linalg.eigh(_correlations(block, block)[0])
    floor = EIGENVALUE_FLOOR * np.isnan(block).mean() / math.sqrt(len(block))
    cov = vectors * np.maximum(values, floor) @ vectors.T
    known = predictors[np.isnan(column)]
    seen = ~np.isnan(known)
    among = np.where(seen[:, :, None] & seen[:, None], cov[1:, 1:], np.eye(known.shape[1]))
    slopes = np.linalg.solve(among, (seen * cov[0, 1:])[..., None])[..., 0]
    return np.sum(slopes * np.nan_to_num(known), axis=1), cov[0, 0] - slopes @ cov[0, 1:]


def impute(scores: Floats) -> tuple[Floats, Floats]:
    """The completed standardised rows, and the variance that each column lacks."""
    gaps, (n, p) = np.isnan(scores), scores.shape
    filled, lacking = scores.copy(), np.zeros(p)
    holed = np.flatnonzero(gaps.any(axis=0))
    for columns in np.array_split(holed, math.ceil(len(holed) * p / BLOCK_ENTRIES) or 1):
        for j, predictors in zip(columns, _predictors(scores, columns), strict=True):
            filled[gaps[:, j], j], variances = _predict(scores[:, j], scores[:, predictors])
            lacking[j] = variances.sum() / n
    return filled, lacking
