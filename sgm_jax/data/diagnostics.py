"""Things in a table that its owner should know of. Clean data gives none."""

from collections.abc import Hashable, Sequence

import numpy as np

from sgm_jax.data.dependence import Dependence
from sgm_jax.data.inputs import Floats, Labels, Mask, listed
from sgm_jax.data.sums import Sums

Names = Sequence[Hashable]

# A Gaussian column's kurtosis is 3, and passes this in about one sample in a million.
HEAVY_KURTOSIS = 12.0
# An eigenvalue or a difference of correlations below this is rounding.
ROUNDING = 1e-6


def named(columns: Mask | Labels | list[int], names: Names) -> str:
    """The names of some columns, for a message."""
    return listed([names[j] for j in np.arange(len(names))[columns].tolist()])


def heavy_tails(scores: Floats, clipped: Mask, names: Names) -> list[str]:
    """`scores` is standardised, with 0 for a missing cell."""
    squares = scores * scores
    heavy = clipped | (np.einsum("ij,ij->j", squares, squares) > HEAVY_KURTOSIS * len(scores))
    if not heavy.any():
        return []
    done = ", whose far cells are clipped (robust=False keeps them)" if clipped.any() else ""
    return [
        f"heavy tails or outliers in columns {named(heavy, names)}{done}; "
        "if they are skewed, use the normal-scores transform"
    ]


def looks_like_covariance(rows: Floats) -> list[str]:
    n, p = rows.shape
    if n != p or not np.all(np.diag(rows) > 0) or not np.allclose(rows, rows.T, atol=0):
        return []
    return ["the data are square and symmetric; if they are a covariance, use fit_covariance"]


def duplicates(vectors: Floats) -> list[tuple[int, int]]:
    """Pairs of columns equal up to sign. Sorting by a random projection brings them together."""
    key = np.abs(np.random.default_rng(0).standard_normal(len(vectors)) @ vectors)
    order = np.argsort(key, kind="stable")
    length = np.sqrt(np.einsum("ij,ij->j", vectors, vectors))[order]
    near = np.flatnonzero((np.diff(key[order]) <= 10 * ROUNDING * length[1:]) & (length[1:] > 0))
    left, right = vectors[:, order[near]], vectors[:, order[near + 1]]
    same = (
        np.abs(np.einsum("ij,ij->j", left, right))
        >= (1 - ROUNDING) * length[near] * length[near + 1]
    )
    return sorted(
        (min(pair), max(pair))
        for pair in zip(order[near][same], order[near + 1][same], strict=True)
    )


def distinct_columns(isolated: Mask, pairs: list[tuple[int, int]]) -> Labels:
    """The columns that are neither isolated nor the second of a pair of duplicates."""
    distinct = ~isolated
    distinct[[j for _, j in pairs]] = False
    return np.flatnonzero(distinct)


def column_notes(
    constant: Mask, pairs: list[tuple[int, int]], sums: Sums, robust: bool, names: Names
) -> list[str]:
    notes = []
    if constant.any():
        notes.append(f"constant or empty columns are isolated nodes: {named(constant, names)}")
    if pairs:
        notes.append(f"duplicate columns: {listed([(names[i], names[j]) for i, j in pairs])}")
    if sums.tied:
        remedies = [
            f"columns {named(parts, names)} are taken as parts of a whole, and the graph is that "
            "of the parts before the whole was fixed (on the log scale, for shares)"
            for parts, _ in sums.wholes[:1]
        ]
        if sums.totals:
            remedies.append(f"the totals {named(sums.totals, names)} are left as isolated nodes")
        done = "; ".join(remedies * robust) or "that links them all, so leave one of them out"
        notes.append(
            f"columns {named(sums.tied, names)} have an exact linear dependence, or nearly; {done}"
        )
    return notes


def row_notes(found: Dependence, positions: Labels, names: Names) -> list[str]:
    """`positions` are those of the examined rows in the user's table."""
    notes = []
    if len(found.starts) > 1:
        rows = positions[found.starts[1:]]
        notes.append(
            f"the rows drift: the means shift at about rows {listed(rows)} (from 0), as if sites, "
            "subjects or classes were pooled, which by itself makes edges; pass each row's group "
            "in covariates"
        )
    if found.drifting.any():
        notes.append(
            f"columns {named(found.drifting, names)} drift or trend along the rows, so the graph "
            "is unreliable; fit differences or returns, or pass the time or the site in covariates"
        )
    return notes
