"""The grids of penalties that a search goes down, from `lambda_max`. Steps are in log2."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from sgm_jax.methods.sgm import noise_level
from sgm_jax.solver import loops
from sgm_jax.solver.trees import numpy_for

# At power 1 a grid ends at this share of `lambda_max`, which a duplicate can inflate a millionfold.
# That takes this many of the longest steps, with a few to spare for the short ones.
DEPTH, POINTS = 1e-8, 28
# Steps are whole multiples of 1 / `LATTICE`, and `lambda_max` is rounded up to the finer lattice,
# so that all solvers try the same penalties whatever their rounding.
LATTICE, FINE_LATTICE = 8, 64
# The best penalty of a first stage is usually near this multiple of sqrt(log p / n).
INITIAL_GUESS = 0.7
# A step covers this share of the way to it. Half takes one more solve, but in a wide table the
# best penalty is often well above the guess.
APPROACH, WIDE_APPROACH = 0.7, 0.5
# Past the best penalty of a first stage, one short step doubles the support. Between long steps a
# held-out loss is still close to a parabola.
SHORT_STEP, LONG_STEP = 0.25, 1.25


def snap(step: Array) -> Array:
    """The nearest step on the lattice. A tie goes up, so that rounding cannot decide it."""
    return numpy_for(step).rint(step * LATTICE + 0.01) / LATTICE


def round_up(lam: Array) -> Array:
    xp = numpy_for(lam)
    return xp.exp2(xp.ceil(FINE_LATTICE * xp.log2(lam)) / FINE_LATTICE)


def _penalties(largest: Array, depths: Array, deepest: Array | float) -> Array:
    """Points past the end are NaN. With nothing to penalise, 0 is the only point."""
    xp, within = numpy_for(largest), (depths == 0) | ((largest > 0) & (depths <= deepest))
    return xp.where(within, largest * xp.exp2(-depths), math.nan).astype(largest.dtype)


def around_guess(largest: Array, n: Array, p: Array, longest: float = LONG_STEP) -> Array:
    """Steps that close in on the initial guess, and lengthen again beyond it."""
    xp = numpy_for(largest)
    guess = xp.nan_to_num(xp.log2(largest / (INITIAL_GUESS * noise_level(n, p))))
    # With fewer rows than variables, even a short step too far is the dearest solve of all.
    near = guess + 1 / (2 * LATTICE) - SHORT_STEP
    wary_beyond = xp.where(p > 2 * n, -math.inf, xp.where(p > n, near, math.inf))
    approach = xp.where(p > 2 * n, WIDE_APPROACH, APPROACH).astype(largest.dtype)

    def deeper(depth: Array) -> Array:
        shortest = xp.where(depth > wary_beyond, 1 / LATTICE, SHORT_STEP).astype(depth.dtype)
        return depth + snap(
            xp.minimum(xp.maximum(approach * abs(guess - depth), shortest), longest)
        )

    depths = loops.orbit(deeper, xp.zeros_like(largest), round(POINTS * LONG_STEP / longest))
    return _penalties(largest, depths, -math.log2(DEPTH))


def chance_level(_: None, factors: Any, entries: Array, n: Array, p: Array, ridge: Array) -> Array:
    """The pilot's penalty at which chance alone would put this many entries in a column.

    Under a large ridge the held-out loss falls all the way to a dense pilot, which is dear.
    """
    deviations = ndtri(1 - jnp.minimum(entries / p, 1) / 2)
    return deviations / jnp.sqrt(n) / (1 + ridge * noise_level(n, p))


def even(largest: Array, power: Array, step: float, least: Array | float = 0.0) -> Array:
    """Equal steps down to `least`, for a second stage.

    Weights to a power lengthen its path by about that power. At power 0 it is a first stage, which
    needs the short step.
    """
    xp, length = numpy_for(largest), (1 + power) / 2
    own = xp.maximum(snap(xp.minimum(step * length, SHORT_STEP + power)), 1 / LATTICE)
    # A low power takes shorter steps, so it needs more of them.
    points = xp.arange(round(2 * POINTS * LONG_STEP / step), dtype=largest.dtype)
    deepest = xp.minimum(-math.log2(DEPTH) * length, xp.log2(largest / least))
    return _penalties(largest, points * own, deepest)
