"""A symmetric lasso under the constraint x >= floor * I, by ADMM around the FISTA loop."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.fista import Lasso, can_improve, descend, rounding_floor, unstarted, verdict
from sgm_jax.solver.hessians import DenseSymmetric
from sgm_jax.solver.penalty import violation
from sgm_jax.solver.products import matmul
from sgm_jax.solver.solution import Report, largest
from sgm_jax.solver.spectrum import shortfall

# FISTA steps between two projections, which cost about as much as one.
INNER_STEPS = 12
# Over-relaxation, in the range that Eckstein and Bertsekas found best.
RELAXATION = 1.7
# The coupling doubles or halves when one residual is this many times the other.
IMBALANCE = 5.0


class _Split(NamedTuple):
    sparse: Array
    definite: Array
    multiplier: Array
    coupling: Array
    report: Report


def minimise_definite(
    cov: Array, penalty: Array, floor: Array, x: Array, tol: Array, max_steps: int
) -> tuple[Array, Report]:
    """Solve (3.1) from x. The residual covers stationarity and complementary slackness."""
    identity = jnp.eye(len(cov), dtype=cov.dtype)
    free = Lasso(DenseSymmetric(cov), identity, penalty)

    def residual(x: Array, multiplier: Array) -> Array:
        stationarity = largest(violation(x, free.gradient(x) - multiplier, penalty))
        slackness = largest(jnp.abs(matmul(multiplier, x - floor * identity)))
        return jnp.maximum(stationarity, slackness)

    def step(split: _Split) -> _Split:
        x, definite, multiplier, coupling, report = split
        hessian = DenseSymmetric(cov + coupling * identity)
        pulled = Lasso(hessian, identity + multiplier + coupling * definite, penalty)
        x, steps = descend(pulled, x, pulled.gradient(x), tol / 4, jnp.int32(INNER_STEPS))

        target = RELAXATION * x + (1 - RELAXATION) * definite - multiplier / coupling
        lift = shortfall(target, floor)
        definite, multiplier = target + lift, coupling * lift

        # The sparse copy meets the floor only in the limit. A shift closes the gap and keeps zeros.
        gap = jnp.linalg.norm(x - definite)
        drift = coupling * jnp.linalg.norm(definite - split.definite)
        rounding = rounding_floor(jnp.linalg.norm(x, axis=1))
        error = residual(x + gap * identity, multiplier)
        report = verdict(error, rounding, tol, report.steps + steps + 1)
        factor = jnp.where(gap > IMBALANCE * drift, 2, jnp.where(drift > IMBALANCE * gap, 0.5, 1))
        return _Split(x, definite, multiplier, coupling * factor, report)

    x = jnp.where(jnp.isposinf(penalty), 0, x)
    start = _Split(x, x, jnp.zeros_like(x), jnp.mean(jnp.diagonal(cov)), unstarted(x.dtype))
    end = lax.while_loop(lambda split: can_improve(split.report, max_steps), step, start)

    values = jnp.linalg.eigvalsh(end.sparse, symmetrize_input=False)
    rounding = rounding_floor(values)
    x = end.sparse + jnp.maximum(floor - values[0] + rounding, 0) * identity
    return x, verdict(residual(x, end.multiplier), rounding, tol, end.report.steps)
