"""Which hyperparameters to tune the penalties at, first and next.

A clean table takes one trial. The rules run in NumPy for `fit`, and in JAX for `tune`.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from sgm_jax.methods.sgm import PAPER_RIDGE
from sgm_jax.runtime.runners import Runner
from sgm_jax.solver.solution import Status
from sgm_jax.solver.trees import numpy_for
from sgm_jax.tuning.config import Config, Hyperparameters
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.stages import Selection

# A ridge a shrinks a column by `a * diagonal` times the noise level. While that multiple is above
# `FELT` on average, the next ridge is tried. On the paper's models it is below 0.15.
RIDGES, FELT = (PAPER_RIDGE, 0.007, 0.001), 0.25
# The noise in a column's gradient grows as the root of its diagonal precision, but all share one
# penalty. So if a hub's is this many times the median, the variables are rescaled to a unit
# diagonal precision. The ridge hides part of a large one, so that may take a
# second round. Below this ratio, rescaling gained nothing on stars or on the paper's models.
UNEVEN, RESCALINGS = 12.0, 2
# Rescaling also makes the hubs' noise larger in every other column. With few rows that can cost
# most of the graph, and 0.3 of `Selection.gain`, as on gene data. Half of that counts as clear.
CLEARLY_WORSE = 0.15
# A column with fewer neighbours than this is a near duplicate, which `bounded_loss` serves better.
FEWEST_NEIGHBOURS = 1.5


class Trial(NamedTuple):
    """Hyperparameters to try, and how far the trials have come.

    Attributes:
        wanted: Whether there is anything left to try.
        new_scale: It is the first on its scale, so its score cannot be compared with earlier ones.
        rescalings, variants, ridges: How many of each have been tried, this one included.
        diagonal: (p,) The diagonal precision before the last rescaling.
    """

    hyper: Hyperparameters
    wanted: Any
    new_scale: Any
    rescalings: Any
    variants: Any
    ridges: Any
    diagonal: Any


def _typical_variance(_: None, factors: None, sample: Sample) -> Array:
    """The power of 4 that is nearest to the geometric mean, on the side of 1."""
    logs = jnp.mean(jnp.log2(sample.whole.train.variances), where=sample.mask)
    return jnp.ldexp(jnp.ones_like(logs), 2 * (logs / 2).astype(jnp.int32))


def first(run: Runner, config: Config, sample: Sample, hyper: Hyperparameters) -> Trial:
    """The defaults suit variances near 1. Other data are brought to that, or the ridge to them."""
    xp = numpy_for(hyper.ridge)
    if config.unit is not None:
        variance = run(_typical_variance, None, sample)
        variance = xp.where(variance > 0, variance, 1)
        if config.unit == "ridge":
            hyper = hyper._replace(ridge=hyper.ridge * variance)
        else:
            hyper = hyper._replace(rescaling=hyper.rescaling / xp.sqrt(variance)[..., None])
    zero, unknown = xp.zeros_like(hyper.variant), xp.full_like(hyper.rescaling, math.inf)
    yes, one = zero == 0, zero + 1
    return Trial(
        hyper,
        wanted=yes,
        new_scale=yes,
        rescalings=zero,
        variants=one,
        ridges=one,
        diagonal=unknown,
    )


def powers(config: Config, hyper: Hyperparameters) -> list[Any]:
    """The powers of the weights to try after one pilot."""
    xp = numpy_for(hyper.power)
    table = xp.asarray([variant.powers for variant in config.method.variants], hyper.power.dtype)
    return [column[hyper.variant] for column in table.T] or [hyper.power]


def improves(candidate: Selection, best: Selection) -> Any:
    """A candidate that was too narrow has not had its chance. It wins, so that it is run again."""
    failed, best_failed = candidate.status > Status.ROUNDING, best.status > Status.ROUNDING
    better = ~failed & (best_failed | (candidate.choice.score < best.choice.score))
    return (better | (candidate.status == Status.TOO_NARROW)) & (best.status != Status.TOO_NARROW)


def wins(trial: Trial, candidate: Selection, best: Selection) -> Any:
    """Whether the trial's fit is kept. One on a new scale is, unless it predicts clearly worse."""
    comparable = (trial.rescalings > 0) & (best.status <= Status.ROUNDING)
    comparable &= candidate.status != Status.TOO_NARROW
    worse = comparable & (candidate.gain < best.gain - CLEARLY_WORSE)
    return numpy_for(best.status).where(trial.new_scale, ~worse, improves(candidate, best))


def _hub_scale(best: Selection, before: Any) -> tuple[Any, Any]:
    """Whether there is a hub, and the diagonal precision to rescale by."""
    xp = numpy_for(best.diagonal)
    real = ~xp.isnan(best.diagonal)
    middle = xp.sum(real, axis=-1, keepdims=True) // 2
    usual = xp.take_along_axis(xp.sort(best.diagonal), middle, axis=-1)
    # An exact duplicate is as determined as before, however it is scaled, and is left alone.
    stuck = (best.diagonal > UNEVEN * usual) & (best.diagonal > before / 2)
    diagonal = xp.where(real & ~stuck & (best.diagonal > 0), best.diagonal, 1)
    hubs = (diagonal > UNEVEN * usual) & (best.neighbours > FEWEST_NEIGHBOURS) & (usual > 0)
    return xp.any(hubs, axis=-1), diagonal


def following(config: Config, last: Trial, best: Selection, won: Any) -> Trial:
    """The next trial: another scale for a hub, else the next variant, else a smaller ridge."""
    xp, method, hyper = numpy_for(best.status), config.method, best.hyper

    has_hub, diagonal = _hub_scale(best, last.diagonal)
    rescale = last.wanted & has_hub & last.new_scale & won & (last.rescalings < RESCALINGS)
    rescale &= (best.status <= Status.STEP_LIMIT) & method.rescales

    # Where a high power has won the signal is strong, and a heavily ridged pilot cannot help.
    vary = last.wanted & ~rescale & (last.variants < len(method.variants)) & (hyper.power <= 1)
    vary &= last.ridges == 1

    real = ~xp.isnan(best.diagonal)
    mean = xp.sum(xp.where(real, best.diagonal, 0), axis=-1) / xp.maximum(xp.sum(real, axis=-1), 1)
    lower = last.wanted & ~rescale & ~vary & (hyper.ridge * mean > FELT) & method.ridge
    lower &= (best.status <= Status.ROUNDING) & (last.ridges < len(RIDGES))
    lower &= won | (last.ridges == 1)
    ridges = xp.asarray(RIDGES, hyper.ridge.dtype)
    # The ridge may be in units of the typical variance, which is a power of 2.
    unit = hyper.ridge / ridges[last.ridges - 1]

    hyper = hyper._replace(
        rescaling=hyper.rescaling * xp.sqrt(xp.where(rescale[..., None], diagonal, 1)),
        variant=xp.where(vary, last.variants, hyper.variant),
        ridge=xp.where(lower, unit * ridges[last.ridges % len(RIDGES)], hyper.ridge),
    )
    counts = last.rescalings + rescale, last.variants + vary, last.ridges + lower
    return Trial(hyper, rescale | vary | lower, rescale, *counts, best.diagonal)
