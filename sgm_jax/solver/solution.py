"""What a solver returns."""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, export

from sgm_jax.solver.trees import numpy_for


class Status(IntEnum):
    """How a solve ended. Larger is worse, so the status of several solves is their maximum."""

    CONVERGED = 0
    ROUNDING = 1
    STEP_LIMIT = 2
    TOO_NARROW = 3
    DIVERGED = 4
    INVALID = 5

    @property
    def advice(self) -> str:
        """What happened, and what to do about it."""
        return _ADVICE[self]


_ADVICE = {
    Status.CONVERGED: "the optimality conditions hold to the tolerance",
    Status.ROUNDING: "rounding error exceeds the tolerance; use float64 or a larger tol",
    Status.STEP_LIMIT: "the step limit was reached; raise max_steps, the ridge or the penalty",
    Status.TOO_NARROW: "a column needs more entries than its working set has; raise lam or width",
    Status.DIVERGED: "the objective is unbounded below; raise the ridge or the penalty",
    Status.INVALID: "the input is not finite, or a penalty or a variance is negative",
}


class Report(NamedTuple):
    """How a solve went, without its result."""

    status: Array
    steps: Array
    residual: Array

    @property
    def solved(self) -> Array:
        """Whether it is as near to the solution as was asked, or as the dtype allows."""
        return self.status <= Status.ROUNDING.value


class Solution(NamedTuple):
    """The result of one solve. Under `vmap` every field gains the mapped axes.

    Attributes:
        precision: The (p, p) estimate. Zeros are exact.
        status: A `Status` code.
        converged: Whether `status` is `Status.CONVERGED`.
        steps: The number of solver steps.
        residual: The largest violation of the optimality conditions, before any repair.
        repaired: Whether `sgm` added to the diagonal, to make the estimate safely definite.
    """

    precision: Array
    status: Array
    converged: Array
    steps: Array
    residual: Array
    repaired: Array


export.register_namedtuple_serialization(Solution, serialized_name="sgm_jax.Solution")


def as_solution(precision: Array, report: Report) -> Solution:
    converged = report.status == Status.CONVERGED.value
    return Solution(precision, report.status, converged, *report[1:], jnp.zeros_like(converged))


def largest(values: Array, axis: int | None = None) -> Array:
    """The maximum, with NaN counted as infinite: on a CPU `jnp.max` can drop a NaN."""
    xp = numpy_for(values)
    return xp.max(xp.where(xp.isnan(values), xp.inf, values), axis)


def set_status(residual: Array, tol: Array, steps: Array) -> Report:
    """The report of a solve that ended at `residual`."""
    failure = jnp.where(jnp.isfinite(residual), Status.STEP_LIMIT.value, Status.DIVERGED.value)
    status = jnp.where(residual <= tol, Status.CONVERGED.value, failure)
    return Report(status.astype(jnp.int32), steps, residual)


def worsen_status(report: Report, condition: Array, status: Status) -> Report:
    """Worsen the report's status to `status` where `condition` holds."""
    xp = numpy_for(report.status)
    worse = xp.maximum(report.status, status.value)
    return report._replace(status=xp.where(condition, worse, report.status))
