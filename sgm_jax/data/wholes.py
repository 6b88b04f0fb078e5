"""Parts of a whole, such as shares and log-ratios, given back the direction that they lost.

Dividing by the whole takes away its size, and that links every part to every other. The graph that
means something is that of the parts before, so the size is estimated as the one that makes the
graph sparsest, and is added to every part.
"""

import numpy as np

from sgm_jax.data.inputs import Floats
from sgm_jax.data.outliers import GAUSSIAN_MAD
from sgm_jax.data.scores import standardise
from sgm_jax.data.sums import EXACT, Whole, can_show_sums, complete_covariance

# A partial correlation within this many deviations of zero is taken to be zero.
ZERO_DEVIATIONS = 2.5
# Each turn cuts the error in the size by about the share of the pairs that are edges.
TURNS = 30


def _log_ratios(parts: Floats, first: Floats) -> Floats:
    """Centred log-ratios of shares. A zero counts as half the smallest share of the `first` table.

    In the centring, a missing share counts as typical of its column.
    """
    logs, usual = (np.log(np.maximum(x, first[first > 0].min() / 2)) for x in (parts, first))
    logs -= np.nanmean(usual, axis=0)
    return np.asarray(logs - np.nansum(logs, axis=1, keepdims=True) / logs.shape[1])


def _sparsest_size(cov: Floats, lost: Floats, n: float) -> tuple[Floats, float]:
    """The regression of the whole's size on the rest, and its residual deviation.

    With K the precision before the loss and `pull = K lost / sqrt(lost' K lost)`, the data show
    only `K - outer(pull, pull)`. Each turn takes `pull` from K with its noise set to zero.
    """
    precision = np.linalg.inv(cov)
    pull = precision @ lost / np.sqrt(lost @ precision @ lost)
    shown, first = precision - np.outer(pull, pull), pull @ lost
    pairs = np.triu(np.outer(lost, lost) != 0, 1)
    for _ in range(TURNS):
        precision = shown + np.outer(pull, pull)
        root = np.sqrt(np.diag(precision))
        partial = np.abs(precision) / np.outer(root, root)
        noise = max(1 / np.sqrt(n - len(cov)), np.median(partial[pairs]) / GAUSSIAN_MAD)
        image = np.where(partial < min(ZERO_DEVIATIONS * noise, 1 / 2), 0, precision) @ lost
        # A size that varies ten times as much as first guessed is an artefact of the zeros.
        if lost @ image < (first / 10) ** 2:
            break
        pull = image / np.sqrt(lost @ image)
    return -pull / (pull @ lost), float(1 / (pull @ lost))


def restoration(cov: Floats | None, wholes: list[Whole], p: int, n: float) -> tuple[Floats, ...]:
    """How standardised rows x get back their wholes' sizes: `x + (x @ slopes + noise) @ lost`.

    Without `cov`, or with few rows, the sizes are those of independent parts.

    Returns:
        The (wholes, p) lost directions, the (p, wholes) slopes, and the deviations of the noise.
    """
    lost, slopes = np.zeros((len(wholes), p)), np.zeros((p, len(wholes)))
    deviations = np.zeros(len(wholes))
    for k, (parts, weights) in enumerate(wholes):
        lost[k, parts], slopes[parts, k] = 1 / weights, -weights / len(parts)
        deviations[k] = np.sqrt(np.mean(weights**2) / (len(parts) - 1))
    if cov is not None and can_show_sums(n, p):
        filled = restore_covariance(cov, lost, slopes, deviations) + np.eye(p) / EXACT
        for k in range(len(wholes)):
            slopes[:, k], deviations[k] = _sparsest_size(filled, lost[k], n)
    return lost, slopes, deviations


def restore_covariance(cov: Floats, lost: Floats, slopes: Floats, deviations: Floats) -> Floats:
    """The covariance of the rows that `restoration` describes."""
    cross = cov @ slopes
    sizes = slopes.T @ cross + np.diag(deviations**2)
    return np.asarray(cov + cross @ lost + (cross @ lost).T + lost.T @ sizes @ lost)


def _restore_rows(scores: Floats, lost: Floats, slopes: Floats, deviations: Floats) -> Floats:
    """The rows that `restoration` describes. A missing cell stays missing.

    The noise is fixed. With enough rows it is uncorrelated with the columns, so that it leaves no
    trace in their covariance but its variance.
    """
    n, p = scores.shape
    known = np.nan_to_num(scores)
    noise = np.random.default_rng(0).standard_normal((n, len(lost)))
    if can_show_sums(n, p):
        taken = np.column_stack([np.ones(n), known])
        noise -= taken @ np.linalg.lstsq(taken, noise)[0]
    noise /= noise.std(axis=0, ddof=1)
    return np.asarray(scores + (known @ slopes + noise * deviations) @ lost)


def restore_tables(tables: list[Floats], wholes: list[Whole]) -> list[Floats]:
    """The sizes are estimated from the first table, whose means and deviations are kept."""
    raw, tables, wholes = standardise(tables[0]), [table.copy() for table in tables], list(wholes)
    for k, (parts, _) in enumerate(wholes):
        if not any((table[:, parts] < 0).any() for table in tables):
            first = tables[0][:, parts]
            for table in tables:
                table[:, parts] = _log_ratios(table[:, parts], first)
            weights = standardise(tables[0][:, parts]).deviation
            wholes[k] = Whole(parts, weights / weights.max())
    scores = standardise(tables[0])
    cov, n = complete_covariance(tables[0], scores)
    sizes = restoration(cov, wholes, len(scores.location), n)
    restored = [_restore_rows(scores.of(table), *sizes) for table in tables]
    final = standardise(restored[0])
    return [raw.location + raw.deviation * final.of(table) for table in restored]
