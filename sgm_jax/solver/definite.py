"""A symmetric lasso under the constraint x >= floor * I, by gradient ascent on its multiplier.

For a given multiplier the problem is (2.1) with another linear term, which the FISTA loop solves.
The constraint binds in few directions, so Barzilai-Borwein steps find the multiplier in 5 to 20
projections. ADMM's coupling would slow every other direction too.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.fista import Lasso, can_improve, descend, rounding_floor, unstarted, verdict
from sgm_jax.solver.hessians import DenseSymmetric, full_inner
from sgm_jax.solver.penalty import violation
from sgm_jax.solver.products import matmul
from sgm_jax.solver.solution import Report, largest
from sgm_jax.solver.spectrum import shortfall

# Each lasso is solved to this share of the change in its multiplier, in at most this many steps.
INNER_SHARE, INNER_STEPS = 0.1, 200
# A pull towards the last point, relative to the variances. It bounds a lasso on a singular matrix,
# and grows with the multiplier's rank, to steady a constraint that binds in most directions.
LEAST_ANCHOR = 1e-3
# The most that the multiplier's step grows in one round.
GROWTH = 10.0
# A step may lower the dual objective, but only by what earlier steps gained, which fades by this
# factor a round (the rule of Zhang and Hager, 2004).
MEMORY = 0.7


class _Ascent(NamedTuple):
    x: Array
    lift: Array  # Added to the diagonal, it makes x meet the floor.
    multiplier: Array
    change: Array  # From `multiplier` to the next one.
    step: Array
    credit: Array
    report: Report


def minimise_definite(
    cov: Array, penalty: Array, floor: Array, x: Array, tol: Array, max_steps: int
) -> tuple[Array, Report]:
    """Solve (3.1) from x. The residual covers stationarity and complementary slackness."""
    identity = jnp.eye(len(cov), dtype=cov.dtype)
    zero, variance = jnp.zeros_like(cov), jnp.mean(jnp.diagonal(cov))

    def residual(x: Array, multiplier: Array) -> Array:
        gradient = DenseSymmetric(cov).times(x) - identity - multiplier
        slackness = matmul(multiplier, x - floor * identity) * variance
        return jnp.maximum(largest(violation(x, gradient, penalty)), largest(jnp.abs(slackness)))

    def ascend(now: _Ascent) -> _Ascent:
        multiplier = now.multiplier + now.change
        rank = jnp.nan_to_num(jnp.trace(multiplier) ** 2 / full_inner(multiplier, multiplier))
        anchor = variance * (LEAST_ANCHOR + (rank / len(cov)) ** 2)
        hessian = DenseSymmetric(cov + anchor * identity)
        lasso = Lasso(hessian, identity + multiplier + anchor * now.x, penalty)
        aim = jnp.maximum(INNER_SHARE * largest(jnp.abs(now.change)), INNER_SHARE * tol)
        x, steps = descend(lasso, now.x, lasso.gradient(now.x), aim, jnp.int32(INNER_STEPS))

        length, response = full_inner(now.change, now.change), full_inner(now.change, x - now.x)
        credit = MEMORY * now.credit + length / now.step - response / 2
        step = jnp.minimum(jnp.where(response > 0, length / response, now.step), GROWTH * now.step)
        change = step * shortfall(x - multiplier / step, floor) - multiplier

        # The projection shows that x + change / step meets the floor. A shift keeps the zeros.
        rounding = rounding_floor(jnp.linalg.norm(x, axis=1))
        lift = jnp.linalg.norm(change) / step + jnp.where(jnp.any(multiplier != 0), rounding, 0)
        error = residual(x + lift * identity, multiplier)
        noise = rounding_floor(variance * jnp.sum(jnp.abs(x), axis=1))
        report = verdict(error, noise, tol, now.report.steps + steps + 1)
        onward = _Ascent(x, lift, multiplier, change, step, credit, report)
        back = now._replace(change=zero, step=step, report=now.report._replace(steps=report.steps))
        return jax.tree.map(lambda a, b: jnp.where(credit < 0, a, b), back, onward)

    x = jnp.where(jnp.isposinf(penalty), 0, x)
    first = _Ascent(x, 0 * variance, zero, zero, variance, 0 * variance, unstarted(x.dtype))
    last = lax.while_loop(lambda now: can_improve(now.report, max_steps), ascend, first)
    return last.x + last.lift * identity, last.report
