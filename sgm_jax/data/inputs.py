"""What users pass, as float64 arrays with names. Wrong shapes and types are refused here."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Labels = NDArray[np.intp]
# The arguments whose rows are variables too.
SQUARE = ("forbidden", "required", "penalty_factors")


class Batch(NamedTuple):
    """Replicates of one table or matrix. They are converted one at a time, when they are needed.

    Attributes:
        names: The columns' labels, if the input had any.
        single: The input had no axis of replicates.
    """

    members: Sequence[Any]
    p: int
    names: list[Hashable] | None
    single: bool

    @property
    def labels(self) -> list[Hashable]:
        return self.names or list(range(self.p))


def _is_frame(value: Any) -> bool:
    # Whoever holds a data frame has imported pandas. Nobody else should wait for it.
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _numbers(what: str, value: Any) -> NDArray[Any]:
    if _is_frame(value):
        kinds = value.infer_objects().dtypes
        wrong = [name for name, kind in kinds.items() if kind.kind not in "biuf"]
        if wrong:
            raise ValueError(f"{what} has columns that are not numeric: {listed(wrong)}")
        return np.asarray(value.to_numpy(dtype=float, na_value=np.nan))
    if hasattr(value, "toarray"):
        raise ValueError(f"{what} is a sparse matrix; pass {what}.toarray()")
    if np.iscomplexobj(value):
        raise ValueError(f"{what} is complex")
    if isinstance(value, np.ma.MaskedArray):
        return np.asarray(np.ma.filled(value.astype(float), np.nan))
    try:
        array = np.asarray(value)
        if array.dtype.kind in "mM":
            raise TypeError("it holds dates or durations")
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} is not an array of numbers: {error}") from None


def _labels(what: str, value: Any) -> list[Hashable] | None:
    if not hasattr(value, "columns"):
        return None
    names = list(value.columns)
    if len(set(names)) < len(names):
        repeated = sorted({str(name) for name in names if names.count(name) > 1})
        raise ValueError(f"{what} has repeated column names: {listed(repeated)}")
    return names


def _aligned(what: str, table: Any, names: list[Hashable] | None) -> NDArray[Any]:
    """The table's values, with labelled columns in the order of `names`."""
    own, values = _labels(what, table), _numbers(what, table)
    if own is None or names is None or own == names:
        return values
    if set(own) != set(names):
        raise ValueError(
            f"the columns of {what} differ: {listed(sorted(set(own) ^ set(names), key=str))}"
        )
    order = [own.index(name) for name in names]
    square = what in SQUARE or (_is_frame(table) and list(table.index) == own)
    return (
        values[np.ix_(order, order)] if square and len(values) == len(order) else values[:, order]
    )


def as_batch(what: str, value: Any, names: list[Hashable] | None = None) -> Batch:
    """Accept one table, an array of them, or a list of them whose numbers of rows may differ."""
    if isinstance(value, list | tuple) and value and np.ndim(value[0]) == 2:
        names = names or _labels(what, value[0])
        members: Any = [_aligned(what, table, names) for table in value]
        shapes = {member.shape[1:] for member in members}
        if len(shapes) > 1:
            raise ValueError(f"the members of {what} differ in their numbers of columns")
        single = False
    else:
        names = names or _labels(what, value)
        members = _aligned(what, value, names)
        if members.ndim not in (2, 3):
            raise ValueError(
                f"{what} must have 2 axes, or 3 for a batch, not shape {members.shape}"
            )
        single = members.ndim == 2
        members = members[None] if single else members
    if len(members) == 0 or members[0].shape[1] == 0:
        raise ValueError(f"{what} is empty")
    return Batch(members, members[0].shape[1], names, single)


def as_companion(what: str, value: Any, batch: Batch) -> Batch:
    """Accept a table for each member of `batch`, or one for all."""
    other = as_batch(what, value, batch.names)
    if other.p != batch.p:
        raise ValueError(f"{what} has {other.p} columns, and the data have {batch.p}")
    if other.single:
        return other._replace(members=[other.members[0]] * len(batch.members))
    if len(other.members) != len(batch.members):
        raise ValueError(
            f"{what} has {len(other.members)} replicates, and the data have {len(batch.members)}"
        )
    return other


def listed(items: Sequence[Any] | NDArray[Any], most: int = 5) -> str:
    """A few items for a message, and a count of the rest."""
    shown = ", ".join(repr(item) if type(item) is str else str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
