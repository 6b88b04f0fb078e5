"""Checks of options, whose errors name the option."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def require_one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}; not {value!r}")


def require_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def require_size(name: str, value: Any, positive: bool = False) -> None:
    if value is None:
        return
    number = np.asarray(value).item() if np.ndim(value) == 0 else None
    if not isinstance(number, Real) or not math.isfinite(number):
        raise ValueError(f"{name} must be a finite number, not {value!r}")
    if number < 0 or (positive and number == 0):
        raise ValueError(f"{name} must {'be positive' if positive else 'not be negative'}: {value}")
