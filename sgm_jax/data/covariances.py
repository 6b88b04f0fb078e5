"""Check one replicate's covariances, and take their units out in float64."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sgm_jax.data import diagnostics, evidence, sums, wholes
from sgm_jax.data.cleaning import Metadata, require_finite, require_rows
from sgm_jax.data.inputs import Floats, listed
from sgm_jax.data.outliers import FEWEST_TO_JUDGE
from sgm_jax.tuning.settings import Settings

# On the correlation scale: what rounding to float32 or to six digits can leave.
ASYMMETRY = 1e-5


def _check_covariance(what: str, matrix: Any, names: Sequence[Hashable]) -> Floats:
    matrix = np.asarray(matrix, float)
    if not np.isfinite(matrix.sum()):
        require_finite(what, ~np.isfinite(matrix), "a non-finite", names)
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
    cov: Any, validation: Any, n: float, names: Sequence[Hashable], settings: Settings
) -> tuple[Floats, Floats | None, Metadata]:
    """Both matrices on the first's correlation scale."""
    require_rows("n", n, 2)
    cov, p = _check_covariance("cov", cov, names), len(names)
    constant = np.diag(cov) == 0
    if constant.all():
        raise ValueError("every variance in cov is zero")
    deviation = np.where(constant, 1, np.sqrt(np.diag(cov)))
    matrices = [_rescale("cov", cov, deviation, names)]
    if validation is not None:
        validation = _check_covariance("validation", validation, names)
        matrices.append(_rescale("validation", validation, deviation, names))

    pairs = diagnostics.duplicates(matrices[0])
    own = diagnostics.distinct_columns(constant, pairs)
    if sums.can_show_sums(n, p):
        among = matrices[0] if len(own) == p else matrices[0][np.ix_(own, own)]
        found = sums.find(among, own, n) if sums.has_determined_column(among) else sums.NONE
    else:
        found = sums.of_all(cov.sum(), deviation, constant)
    isolated = constant.copy()
    if settings.robust:
        isolated[found.totals] = True
    if isolated.any():
        matrices = [np.where(isolated | isolated[:, None], np.eye(p), m) for m in matrices]
    if settings.robust and found.wholes:
        sizes = wholes.restoration(matrices[0], found.wholes, p, n)
        matrices = [wholes.restore_covariance(matrix, *sizes) for matrix in matrices]
        grown = np.sqrt(np.diag(matrices[0]))
        matrices = [matrix / np.outer(grown, grown) for matrix in matrices]
    shows = bool(n >= FEWEST_TO_JUDGE or evidence.in_correlations(matrices[0], n))
    scale = deviation if settings.standardize else np.where(isolated, deviation, 1)
    if not settings.standardize:
        matrices = [matrix * np.outer(deviation / scale, deviation / scale) for matrix in matrices]
    notes = diagnostics.column_notes(constant, pairs, found, settings.robust, names)
    return (
        matrices[0],
        None if validation is None else matrices[1],
        Metadata(n, n, np.zeros(p), scale, shows_dependence=shows, notes=tuple(notes)),
    )
