"""The derivative of a solution, from its optimality conditions.

On the support, `gradient(x) + penalty * sign(x) = 0`. The support does not change under a small
change of the problem, so differentiating this equation gives a linear system in the Hessian. No
step of the solver is stored.
"""

from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.hessians import Hessian

# Conjugate gradients need about the root of the condition number, so this serves any that float32
# can represent.
MAX_STEPS = 5_000


class Objective(Protocol):
    """A smooth convex loss plus a weighted l1 penalty, as a pytree."""

    @property
    def penalty(self) -> Array: ...

    def gradient(self, x: Array) -> Array: ...

    def hessian_at(self, x: Array) -> Hessian: ...


def conjugate_gradients(hessian: Hessian, support: Array, right: Array) -> Array:
    """Solve `hessian x = right` on the support. NaN where that fails."""
    # 2e-5 in float32 and 3e-11 in float64.
    tol = float(jnp.finfo(right.dtype).eps) ** (2 / 3)
    # A cotangent may be of any size, and its square must not overflow or vanish.
    unit = jnp.max(jnp.abs(right))
    unit = jnp.where(unit > 0, unit, 1)
    right = right / unit
    scaling = 1 / hessian.diagonal
    size = hessian.inner(right, scaling * right)
    target = tol**2 * size

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, remainder, direction, size, steps = state
        curved = jnp.where(support, hessian.times(direction), 0)
        running = size > target
        length = jnp.where(running, size / hessian.inner(direction, curved), 0)
        remainder = remainder - length * curved
        new_size = hessian.inner(remainder, scaling * remainder)
        turned = scaling * remainder + jnp.where(running, new_size / size, 0) * direction
        return x + length * direction, remainder, turned, new_size, steps + 1

    def unfinished(state: tuple[Array, ...]) -> Array:
        return jnp.any(state[3] > target) & (state[4] < MAX_STEPS)

    start: tuple[Array, ...] = (jnp.zeros_like(right), right, scaling * right, size, jnp.int32(0))
    x, _, _, size, _ = lax.while_loop(unfinished, step, start)
    return jnp.where(size <= target, x * unit, jnp.nan)


@jax.custom_jvp
def with_derivative(problem: Objective, x: Array, solved: Array) -> Array:
    """Return `x`, the problem's solution, as a differentiable function of the problem.

    Where `solved` is false, every derivative is NaN.
    """
    return x


@with_derivative.defjvp
def _implicit_derivative(
    primals: tuple[Objective, Array, Array], tangents: tuple[Objective, Array, Array]
) -> tuple[Array, Array]:
    problem, x, solved = primals
    # Calling `with_derivative` again gives this rule its own derivative, to any order.
    x = with_derivative(problem, x, solved)
    support = (x != 0) | (problem.penalty == 0)
    hessian = problem.hessian_at(x)

    def project(values: Array) -> Array:
        return jnp.where(support, hessian.symmetrise(values), 0)

    def stationarity(problem: Objective) -> Array:
        return project(problem.gradient(x) + jnp.where(support, problem.penalty, 0) * jnp.sign(x))

    _, change = jax.jvp(stationarity, (problem,), (tangents[0],))
    tangent = lax.custom_linear_solve(
        lambda v: project(hessian.times(project(v))),
        -change,
        lambda _, right: conjugate_gradients(hessian, support, right),
        symmetric=True,
    )
    return x, _unless(solved, project(tangent))


def _unless(solved: Array, tangent: Array) -> Array:
    # A product, not a `where`: it must stay linear to be transposed.
    return tangent * jnp.where(solved, 1, jnp.nan).astype(tangent.dtype)


@jax.custom_jvp
def fail_derivative(value: Array, solved: Array) -> Array:
    """Return `value`, with a derivative of NaN where an earlier solve that it rests on failed."""
    return value


fail_derivative.defjvps(lambda tangent, _, value, solved: _unless(solved, tangent), None)
