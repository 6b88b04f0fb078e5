"""The penalties that a search walks down, from the empty graph."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from sgm_jax.methods.sgm import noise_level

RUNGS = 28
# At power 1 a ladder ends at this share of its top, which a duplicate can inflate a millionfold.
DEPTH = 1e-8
# Penalties lie on a lattice of this many to an octave, so that rounding does not move them.
LATTICE = 8
# The best penalty of a first stage is usually near this multiple of sqrt(log p / n).
PIVOT = 0.7
# Steps in octaves. Past the best penalty of a first stage, one short step doubles the support.
SHORT_STEP, LONG_STEP = 0.25, 1.25


def snap(octaves: Array) -> Array:
    return jnp.round(octaves * LATTICE) / LATTICE


def _penalties(top: Array, octaves: Array, deepest: Array | float) -> Array:
    """Rungs past the end are NaN. With nothing to penalise, the top is 0 and the only rung."""
    within = (octaves == 0) | ((top > 0) & (octaves <= deepest))
    return jnp.where(within, top * jnp.exp2(-octaves), jnp.nan)


def pivot_ladder(top: Array, n: Array, p: int, longest: float = LONG_STEP) -> Array:
    """Steps that halve the distance to the pivot, and lengthen again beyond it."""
    pivot = jnp.nan_to_num(jnp.log2(top / (PIVOT * noise_level(n, p))))

    def step(octaves: Array, _: None) -> tuple[Array, Array]:
        # With fewer rows than variables, even a short step too far is the dearest solve of all.
        wary = (p > 2 * n) | ((p > n) & (octaves + SHORT_STEP > pivot + 1 / (2 * LATTICE)))
        shortest = jnp.where(wary, 1 / LATTICE, SHORT_STEP)
        return octaves + snap(jnp.clip(jnp.abs(pivot - octaves) / 2, shortest, longest)), octaves

    _, octaves = lax.scan(step, jnp.zeros_like(top), length=round(RUNGS * LONG_STEP / longest))
    return _penalties(top, octaves, -jnp.log2(DEPTH))


def cut_short(rungs: Array, chance_entries: Array, n: Array, p: int, ridge: Array) -> Array:
    """End a pilot's ladder where chance alone would put this many entries in a column.

    Under a large ridge the held-out loss falls all the way to a dense pilot, which is dear.
    """
    deviations = ndtri(1 - jnp.minimum(chance_entries / p, 1) / 2)
    least = deviations / jnp.sqrt(n) / (1 + ridge * noise_level(n, p))
    return jnp.where(rungs >= jnp.minimum(least, rungs[0]), rungs, jnp.nan)


def even_ladder(top: Array, power: Array, step: float, least: Array | float = 0.0) -> Array:
    """Equal steps, for a second stage. Weights to a power stretch its path by about that power.

    At power 0 it is a first stage, which needs the short step. No penalty is below `least`.
    """
    stretch = (1 + power) / 2
    octaves = jnp.minimum(step * stretch, SHORT_STEP + power)
    octaves = jnp.maximum(snap(octaves), 1 / LATTICE)
    # A low power takes shorter steps, so it needs more of them.
    rungs = jnp.arange(round(2 * RUNGS * LONG_STEP / step), dtype=top.dtype)
    deepest = jnp.minimum(-jnp.log2(DEPTH) * stretch, jnp.log2(top / least))
    return _penalties(top, rungs * octaves, deepest)
