"""One replicate's table, cleaned, cut into folds and padded to the shape of its batch."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from sgm_jax.checks import require_count
from sgm_jax.data import splits
from sgm_jax.data.cleaning import Cleaned, Metadata, clean_rows
from sgm_jax.data.covariates import Covariates
from sgm_jax.data.dependence import independent
from sgm_jax.data.inputs import Floats, Mask
from sgm_jax.runtime.plan import Plan, Shape
from sgm_jax.tuning.folds import Table
from sgm_jax.tuning.settings import Settings


def _is_listed(folds: Any) -> bool:
    """Whether the user gives the splits, or a splitter, and not their number."""
    given = hasattr(folds, "split") or (isinstance(folds, Sequence) and len(folds) > 0)
    return given and not isinstance(folds, str)


def split(table: Any, cleaned: Cleaned | None, settings: Settings, folds: Any, groups: Any) -> Mask:
    """The folds that the settings need, over the rows that cleaning kept.

    Without `cleaned` they are those of as many independent rows, which shows how many there are.
    `folds` is None if there are validation rows.
    """
    n = len(table)
    kept = np.arange(n) if cleaned is None else cleaned.positions
    if folds is None or not settings.tunes or settings.rule.rows == "all":
        return splits.whole(len(kept), 0 if cleaned is None else len(cleaned.rows) - len(kept))
    if settings.rule.rows == "folds" and _is_listed(folds):
        pairs = folds.split(table, groups=groups) if hasattr(folds, "split") else folds
        return splits.given(n, list(pairs))[..., kept]
    rows = independent(np.arange(n)) if cleaned is None else cleaned.dependence
    if groups is not None:
        rows = independent(splits.units_of(groups, n)[kept])
    if settings.rule.rows == "subsamples":
        return splits.subsamples(rows, settings.seed)
    require_count("folds", folds, 2)
    seen = ~np.isnan(cleaned.rows) if cleaned is not None and cleaned.metadata.missing else None
    return splits.contiguous(rows, folds, seen)


def check_groups(settings: Settings, folds: Any) -> None:
    """Refuse `groups` where they would change nothing."""
    unused = {
        "validation rows replace them": folds is None,
        "no penalty is left to choose": not settings.tunes,
        f"criterion {settings.criterion} has none": settings.rule.rows == "all",
        "folds lists them already": _is_listed(folds) and not hasattr(folds, "split"),
    }
    for reason in (reason for reason, applies in unused.items() if applies):
        raise ValueError(f"groups make folds, but {reason}; drop groups")


def read_rows(
    samples: Sequence[Any],
    covariates: Sequence[Covariates | None],
    weights: Floats | None,
    names: Sequence[Hashable],
    settings: Settings,
    folds: Any,
    groups: Any,
    shape: Shape,
    plan: Plan,
) -> tuple[Table, Metadata]:
    """`samples` is the data and any validation table, and `covariates` holds those of each."""
    # Copies become one row with a weight, unless the user has said which fold each row is in.
    merge = groups is None and not (
        _is_listed(folds) and settings.tunes and settings.rule.rows == "folds"
    )
    cleaned = clean_rows(samples, covariates, weights, names, settings, plan.materialise, merge)
    parts, metadata = split(samples[0], cleaned, settings, folds, groups), cleaned.metadata
    if (fewest := parts[:, 0].sum(axis=1).min()) < 2:
        raise ValueError(f"too few rows: a fold has {fewest} to train on, and needs at least 2")
    if len(parts) > shape.folds:
        raise ValueError(f"it has more splits than the longest replicate, {shape.folds - 1}")

    def padded(rows: Floats) -> Floats:
        spare = shape.rows - len(rows)
        return np.pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1)) if spare else rows

    parts = parts[np.minimum(np.arange(shape.folds), len(parts) - 1)]
    arrays: Any = (
        padded(cleaned.rows),
        padded((parts * cleaned.weights).T).T,
        None if cleaned.design is None else padded(cleaned.design),
        cleaned.lacking,
        np.array(metadata.effective_n / metadata.n),
        np.log(metadata.scale),
    )
    return Table(*arrays), metadata
