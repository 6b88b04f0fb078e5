"""What the pure functions do with their arguments before and after a solve.

A wrong shape is known while tracing, and raises. A wrong value is not, and must not end a batch,
so it gives `Status.INVALID` and a result of NaN.
"""

from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sgm_jax.solver.hessians import symmetrise
from sgm_jax.solver.solution import Report, Solution, Status, as_solution, largest, worsen_status

MAX_STEPS = 10_000


def covariance(cov: ArrayLike) -> Array:
    """The symmetric part of `cov`, which is all that the objectives depend on."""
    cov = jnp.asarray(cov)
    if cov.ndim != 2 or cov.shape[0] != cov.shape[1] or cov.size == 0:
        raise ValueError(f"cov must be a square matrix, not {cov.shape}; use jax.vmap for a batch")
    if not jnp.issubdtype(cov.dtype, jnp.inexact):
        cov = cov.astype(float)
    if cov.dtype not in (jnp.float32, jnp.float64):
        raise ValueError(f"cov must be float32 or float64, not {cov.dtype}")
    return symmetrise(cov)


def scalar(name: str, value: ArrayLike, cov: Array) -> Array:
    value = jnp.asarray(value, cov.dtype)
    if value.ndim:
        raise ValueError(f"{name} must be a scalar, not {value.shape}; use jax.vmap for several")
    return value


def matrix(name: str, value: ArrayLike, cov: Array) -> Array:
    value = jnp.asarray(value, cov.dtype)
    if value.shape != cov.shape:
        raise ValueError(f"{name} must have the shape of cov, {cov.shape}, not {value.shape}")
    return value


def tolerance(tol: ArrayLike | None, cov: Array) -> Array:
    if tol is None:
        tol = 1e-10 if cov.dtype == jnp.float64 else 1e-4
    return scalar("tol", tol, cov)


def slots(width: int, cov: Array) -> int:
    if width < 1:
        raise ValueError(f"width must be at least 1, not {width}")
    return min(width, len(cov))


def is_valid(cov: Array, *non_negative: Array | None) -> Array:
    valid = jnp.all(jnp.isfinite(cov)) & jnp.all(jnp.diagonal(cov) > 0)
    for value in non_negative:
        if value is not None:
            valid &= largest(-value) <= 0
    return valid


def lenient(tol: Array, valid: Array) -> Array:
    """A tolerance that ends an invalid solve at once, so that it does not hold up its batch."""
    return jnp.where(valid, tol, jnp.inf)


def solution(precision: Array, report: Report, valid: Array) -> Solution:
    poison = jnp.where(valid, 1, jnp.nan).astype(precision.dtype)
    return as_solution(precision * poison, worsen_status(report, ~valid, Status.INVALID))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def refuse_derivative(name: str, values: Any) -> Any:
    """Return `values`, and raise an error that names the solver if they are differentiated."""
    return values


@refuse_derivative.defjvp
def _refuse(name: str, primals: Any, tangents: Any) -> NoReturn:
    raise NotImplementedError(
        f"{name} has no derivative. Differentiate solve_sgm or solve_glasso, "
        "or wrap its arguments in jax.lax.stop_gradient."
    )
