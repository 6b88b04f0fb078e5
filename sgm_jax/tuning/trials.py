"""Which hyperparameters to tune the penalties at, first and next.

A clean table takes one trial. The rules run in NumPy for a chunk of replicates, and in JAX for one.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sgm_jax.methods.catalog import Variant
from sgm_jax.methods.problem import Layout
from sgm_jax.methods.sgm import PAPER_RIDGE
from sgm_jax.runtime.runners import Runner
from sgm_jax.solver.solution import Status
from sgm_jax.solver.trees import numpy_for
from sgm_jax.tuning.criteria import LOSS_CAP
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.settings import Penalties, Settings
from sgm_jax.tuning.stages import Config, Hyperparameters, Selection

# A ridge a shrinks a column by `a * diagonal` times the noise level. While that multiple is above
# `FELT` on average, the next ridge is tried. On the paper's models it is below 0.15.
RIDGES, FELT = (PAPER_RIDGE, 0.007, 0.001), 0.25
# The noise in a column's gradient grows as the root of its diagonal precision, but all share one
# penalty. So if a hub's is this many times the median, the variables are rescaled to a unit
# diagonal precision. The ridge hides part of a large one, so that may take a
# second round. Below this ratio, rescaling gained nothing on stars or on the paper's models.
UNEVEN, RESCALINGS = 12.0, 2
# A column with fewer neighbours than this is a near duplicate, which `bounded_loss` serves better.
FEWEST_NEIGHBOURS = 1.5


class Trial(NamedTuple):
    """Hyperparameters to try, and how far the trials have come.

    Attributes:
        wanted: Whether there is anything left to try.
        replaces: Its scores cannot be compared with earlier ones, so its fit is kept anyway.
        rescalings, variants, ridges: How many of each have been tried, this one included.
        diagonal: (p,) The diagonal precision before the last rescaling.
    """

    hyper: Hyperparameters
    wanted: Any
    replaces: Any
    rescalings: Any
    variants: Any
    ridges: Any
    diagonal: Any


def configure(settings: Settings, layout: Layout) -> Config:
    """The method, less the choices that the settings have made already."""
    method, variants = settings.estimator, settings.estimator.variants
    if settings.pilot_ridge is not None:
        every = dict.fromkeys(power for variant in variants for power in variant.powers)
        variants = (Variant(None, tuple(every)),)
    if settings.power is not None or not settings.tunes:
        variants = tuple(variant._replace(powers=()) for variant in variants)
    method = method._replace(
        variants=variants if settings.tunes else variants[:1],
        ridge=method.ridge
        and settings.ridge is None
        and settings.tunes
        and settings.rule.ranks_fits,
        rescales=method.rescales
        and settings.robust
        and settings.standardize is True
        and settings.lam1 is None,
        repairs=method.repairs and settings.repair,
    )
    in_units = settings.lam0, settings.lam1, settings.pilot_ridge, settings.offset
    unit: Any = None
    if not settings.standardize and settings.ridge is None:
        unit = "ridge" if any(value is not None for value in in_units) else "variables"
    return Config(method, settings.rule, settings.max_steps, layout, unit)


def hyperparameters(
    settings: Settings, shows_dependence: Any, p: int, which: Any = 0
) -> Hyperparameters:
    """Those of the settings, for the replicates that `which` numbers."""
    xp = numpy_for(shows_dependence)
    ones = xp.ones(shows_dependence.shape)

    def each(value: Any, default: float = math.nan) -> Any:
        return ones * (default if value is None else value)

    def grids(lams: Penalties) -> Any:
        if lams is None:
            return None
        falling = -xp.sort(-xp.atleast_2d(xp.asarray(lams)))
        return falling[which % len(falling)]

    if np.shape(settings.standardize) not in ((), (p,)):
        raise ValueError(f"standardize must have a deviation for each of {p} columns")
    deviations = settings.standardize if np.ndim(settings.standardize) else [1.0] * p
    return Hyperparameters(
        ridge=each(settings.ridge, PAPER_RIDGE if settings.estimator.ridge else 0.0),
        pilot_ridge=each(settings.pilot_ridge),
        power=each(settings.power, settings.estimator.variants[0].powers[0]),
        offset=each(settings.offset),
        variant=xp.zeros(shows_dependence.shape, "int32"),
        rescaling=ones[..., None] * xp.asarray(deviations),
        standardised=ones * bool(settings.standardize) > 0,
        shows_dependence=shows_dependence | (not settings.robust),
        gamma=each(settings.gamma),
        cap=each(LOSS_CAP if settings.robust else math.inf),
        tol=each(settings.tol),
        lam0=grids(settings.lam0),
        lam1=grids(settings.lam1),
    )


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
        hyper, wanted=yes, replaces=yes, rescalings=zero, variants=one, ridges=one, diagonal=unknown
    )


def powers(config: Config, hyper: Hyperparameters) -> list[Any]:
    """The powers of the weights to try after one pilot."""
    xp = numpy_for(hyper.power)
    table = xp.asarray([variant.powers for variant in config.method.variants], hyper.power.dtype)
    return [column[hyper.variant] for column in table.T] or [hyper.power]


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
    rescale = last.wanted & has_hub & last.replaces & (last.rescalings < RESCALINGS)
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
