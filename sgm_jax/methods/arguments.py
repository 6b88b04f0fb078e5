"""What the pure functions do with their arguments before and after a solve.

A wrong shape is known while tracing, and raises. A wrong value is not, and must not end a batch,
so it gives `Status.INVALID` and a result of NaN. Meanwhile a harmless value stands in for it, so
that no NaN reaches a derivative unless that result is used.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sgm_jax.solver.hessians import symmetrise
from sgm_jax.solver.implicit import fail_derivative, replaced
from sgm_jax.solver.loops import alike
from sgm_jax.solver.solution import Report, Solution, Status, as_solution, largest, worsen_status

MAX_STEPS = 10_000


def batched[Function: Callable[..., Any]](**axes: int | None) -> Callable[[Function], Function]:
    """Let these arguments have leading axes beyond their own, which broadcast as in `jnp.linalg`.

    Each keyword gives the number of an argument's own axes. The first argument is (p, p). None
    means 2 for an argument that ends in (p, p), and otherwise 0.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        @wraps(function)
        def over_batch(*arguments: Any, **options: Any) -> Any:
            given = signature.bind(*arguments, **options).arguments
            arrays = alike({x: jnp.asarray(given[x]) for x in axes if given.get(x) is not None})
            square, leading = arrays[next(iter(axes))].shape[-2:], {}
            for name, array in arrays.items():
                own = 2 * (array.shape[-2:] == square) if (own := axes[name]) is None else own
                leading[name] = array.shape[: max(array.ndim - own, 0)]
            try:
                batch = jnp.broadcast_shapes(*leading.values())
            except ValueError:
                shapes = ", ".join(f"{name} {shape}" for name, shape in leading.items() if shape)
                raise ValueError(f"the batch axes do not match: {shapes}") from None

            def one(own: dict[str, Array]) -> Any:
                result = function(**(given | own))
                if not hasattr(result, "status") or result.status.ndim:
                    return result
                return failing_with(result, own)

            # An argument is not copied along an axis that it lacks, so its own work is done once.
            for back, size in enumerate(reversed(batch), 1):
                mapped: dict[str, int | None] = {}
                for name, shape in leading.items():
                    mapped[name] = 0 if len(shape) >= back and shape[-back] == size else None
                    if len(shape) >= back and shape[-back] != size:
                        arrays[name] = jnp.squeeze(arrays[name], len(shape) - back)
                one = jax.vmap(one, (mapped,))
            with jax.numpy_rank_promotion("allow"):
                return one(arrays)

        return over_batch  # type: ignore[return-value]

    return decorate


def failing_with[Result: Any](result: Result, causes: Any) -> Result:
    """The result, whose derivative in each of these arguments is NaN if its solve failed."""
    solved = result.status <= Status.ROUNDING.value
    failing: Result = result._replace(precision=fail_derivative(result.precision, solved, causes))
    return failing


def floats(name: str, value: ArrayLike) -> Array:
    """A square matrix in float32 or float64. Half precision is widened."""
    value = jnp.asarray(value)
    if value.ndim != 2 or value.shape[0] != value.shape[1] or value.size == 0:
        raise ValueError(f"{name} must be a square matrix, or a batch of them, not {value.shape}")
    if jnp.issubdtype(value.dtype, jnp.complexfloating):
        raise ValueError(f"{name} must be real, not {value.dtype}")
    if not jnp.issubdtype(value.dtype, jnp.floating):
        return value.astype(float)
    return value if value.dtype == jnp.float64 else value.astype(jnp.float32)


def covariance(cov: ArrayLike) -> Array:
    """The symmetric part of `cov`, which is all that the objectives depend on."""
    dtype = jnp.asarray(cov).dtype
    if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
        raise ValueError(
            f"cov must be float32 or float64: rounded to {dtype}, it is seldom semidefinite. "
            "Cast the rows to float32 before you form it"
        )
    return symmetrise(floats("cov", cov))


def scalar(value: ArrayLike, cov: Array) -> Array:
    return alike(jnp.asarray(value, cov.dtype), cov)


def vector(name: str, value: ArrayLike, cov: Array) -> Array:
    value = jnp.asarray(value, cov.dtype)
    if value.ndim != 1 or value.size == 0:
        raise ValueError(f"{name} must be a vector, not {value.shape}")
    return value


def matrix(name: str, value: ArrayLike, cov: Array) -> Array:
    value = jnp.asarray(value, cov.dtype)
    if value.shape != cov.shape:
        raise ValueError(f"{name} must have the shape of cov, {cov.shape}, not {value.shape}")
    return value


def tolerance(tol: ArrayLike | None, cov: Array) -> Array:
    if tol is None:
        tol = 1e-10 if cov.dtype == jnp.float64 else 1e-4
    return scalar(tol, cov)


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


def harmless(valid: Array, cov: Array, *others: Array) -> tuple[Array, ...]:
    """The arguments, or if they are not valid, those of a problem that is solved at once."""
    stand_ins = jnp.eye(len(cov), dtype=cov.dtype), *map(jnp.ones_like, others)
    return tuple(map(replaced, (cov, *others), [valid] * len(stand_ins), stand_ins))


def warm_start(start: ArrayLike | None, cov: Array) -> Array:
    """The start that was given, unless it is that of a failed solve; or else the empty graph."""
    empty = jnp.diag(1 / jnp.diagonal(cov))
    start = empty if start is None else matrix("start", start, cov)
    return lax.stop_gradient(jnp.where(jnp.all(jnp.isfinite(start)), start, empty))


def finite(x: Array) -> Array:
    """A solve that diverged has no result. Its infinities must not reach a derivative."""
    return jnp.where(jnp.isfinite(x), x, 0)


def or_nan(value: Array, valid: Array) -> Array:
    return fail_derivative(replaced(value, valid, jnp.full_like(value, jnp.nan)), valid)


def solution(precision: Array, report: Report, valid: Array) -> Solution:
    return as_solution(or_nan(precision, valid), worsen_status(report, ~valid, Status.INVALID))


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
