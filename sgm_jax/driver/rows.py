"""A chunk of tables: each cleaned, cut into folds and padded to the shape of the plan."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgm_jax.checks import require_count
from sgm_jax.data import splits
from sgm_jax.data.cleaning import Cleaned, Metadata, clean_rows
from sgm_jax.data.covariates import Covariates
from sgm_jax.data.dependence import independent
from sgm_jax.data.inputs import Floats, Labels, Mask
from sgm_jax.runtime import devices, host
from sgm_jax.runtime.devices import Chunk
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

    parts = parts[np.minimum(np.arange(shape.folds), len(parts) - 1)]
    arrays: dict[str, Any] = {
        "rows": cleaned.rows,
        "weights": parts * cleaned.weights,
        "design": cleaned.design,
        "lacking": cleaned.lacking,
        "information": np.array(metadata.effective_n / metadata.n),
        "log_units": np.log(metadata.scale),
        "mask": np.ones(shape.p, bool),
    }
    return Table(**arrays), metadata


def read_chunk(
    read: Callable[[int, Plan], tuple[Table, Metadata]], run: Chunk, replicates: Labels
) -> tuple[Table, dict[int, Metadata], dict[int, str]]:
    """The chunk's tables on the devices. `read` gives one, or raises a `ValueError`."""
    plan, tables, metadata, refused = run.plan, {}, {}, {}

    def read_some(places: Labels) -> None:
        for place in places.tolist():
            try:
                tables[place], metadata[place] = read(replicates[place], plan)
            except ValueError as error:
                refused[place] = str(error)

    def stack(shape: tuple[int, ...], *arrays: NDArray[Any]) -> NDArray[Any]:
        """A chunk of these arrays, padded with zeros. -1 stands for the longest's length."""
        longest = map(max, zip(*(array.shape for array in arrays), strict=True))
        shape = tuple(map(max, shape, longest))
        dtype = plan.dtype if arrays[0].dtype.kind == "f" else arrays[0].dtype
        chunk = host.aligned_zeros((plan.size, *shape), dtype)
        for place, array in zip(tables, arrays, strict=True):
            corner: Any = (place, *map(slice, array.shape))
            chunk[corner] = array
        return chunk

    places = np.flatnonzero(run.active).tolist()
    host.on_cores(read_some, host.shares(places, plan.rows * plan.p, plan.helpers))
    n, p = plan.rows, plan.p
    shapes = (n, p), (-1, 2, n), (n, -1), (p,), (), (p,), (p,)
    fields = zip(shapes, *tables.values(), strict=False)
    stacked: Any = [None if own[0] is None else stack(shape, *own) for shape, *own in fields if own]
    return devices.place(plan, Table(*stacked) if tables else None), metadata, refused
