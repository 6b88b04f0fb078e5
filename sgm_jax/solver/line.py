"""Warm starts on the line through the last two solutions of a path.

A lasso's path is piecewise linear, so that is several times closer than the last solution.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

# The last solution, its slope in the penalty, and that penalty, which is 0 before the first solve.
# A state that is not one array, such as a working set, is not extrapolated: the last two are None.
Line = tuple[Any, Array | None, Array | None]


def open_line(start: Any) -> Line:
    if not isinstance(start, Array):
        return start, None, None
    return start, jnp.zeros_like(start), jnp.zeros((), start.dtype)


def start_at(line: Line, lam: Array) -> Any:
    """The point of the line at this penalty, with zeros for the entries that it takes through 0."""
    x, slope, last = line
    if slope is None or last is None:
        return x
    guess = x + (lam - last) * slope
    return jnp.where(guess * x > 0, guess, 0)


def extended(line: Line, found: Any, lam: Array, sound: Array) -> Line:
    """The line through a new solution. One that is not `sound` gives it no slope."""
    x, _, last = line
    if last is None:
        return found, None, None
    moved = sound & (last > 0) & (lam != last)
    return found, jnp.where(moved, (found - x) / (lam - last), 0), lam
