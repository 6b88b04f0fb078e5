"""The warnings of a fit: at most one, however large the batch."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol

from sgm_jax.data.inputs import listed
from sgm_jax.solver.solution import Status

MOST_NOTES = 6


class DataWarning(UserWarning):
    """Something in the data deserves a look. The fit is sound."""


class ConvergenceWarning(UserWarning):
    """A solve did not converge, or a replicate of a batch was refused."""


class Reported(Protocol):
    @property
    def status(self) -> int: ...

    @property
    def notes(self) -> tuple[str, ...]: ...


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the first caller outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("sgm_jax."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def alert(results: Iterable[Reported], single: bool, unless: tuple[str, ...] = ()) -> None:
    """Sum up failures and notes, failures first. A lone replicate that was refused raises.

    The notes in `unless` are left out.
    """
    failures: dict[str, list[int]] = defaultdict(list)
    notes: dict[str, list[int]] = defaultdict(list)
    for number, result in enumerate(results):
        status = Status(result.status)
        if status == Status.INVALID and result.notes:
            if single:
                raise ValueError(result.notes[0])
            failures[f"refused: {result.notes[0]}"].append(number)
            continue
        if status != Status.CONVERGED:
            failures[f"did not converge: {status.advice}"].append(number)
        for note in result.notes:
            if note not in unless:
                notes[note].append(number)

    lines = [
        text if single else f"replicate{'s' * (len(numbers) > 1)} {listed(numbers)}: {text}"
        for text, numbers in (failures | notes).items()
    ]
    if len(lines) > MOST_NOTES:
        lines[MOST_NOTES:] = [f"and {len(lines) - MOST_NOTES} more; see Fit.notes and Fit.status"]
    if failures and not single:
        lines.insert(0, f"{sum(map(len, failures.values()))} of {number + 1} replicates failed")
    if lines:
        warn("\n".join(lines), ConvergenceWarning if failures else DataWarning)
