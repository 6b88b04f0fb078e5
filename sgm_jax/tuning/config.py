"""The settings as the stages take them: a static part, and a part that is traced."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from sgm_jax.methods.catalog import Method, Variant
from sgm_jax.methods.problem import Layout
from sgm_jax.methods.sgm import PAPER_RIDGE
from sgm_jax.solver.trees import numpy_for
from sgm_jax.tuning.criteria import LOSS_CAP, Criterion
from sgm_jax.tuning.settings import Penalties, Settings


class Config(NamedTuple):
    """What is static: each value is compiled anew.

    Attributes:
        unit: The default ridge suits variances near 1. For data that are not standardised, either
            the "variables" are divided by their typical deviation, or the "ridge" is scaled up.
    """

    method: Method
    criterion: Criterion
    max_steps: int
    layout: Layout
    unit: Literal["variables", "ridge"] | None = None

    def of_a_stage(self) -> "Config":
        """Without what only the trials use, so that fits which differ in that share programs."""
        variants = tuple(variant._replace(powers=()) for variant in self.method.variants)
        method = self.method._replace(ridge=False, rescales=False, repairs=False, pools=False)
        return self._replace(method=method._replace(variants=variants), unit=None)


class Hyperparameters(NamedTuple):
    """What is traced, and may differ between replicates. `Settings` explains most of it.

    Attributes:
        pilot_ridge, offset: If NaN, they are those of `method.variants[variant]`, or the paper's.
        rescaling: (p,) What each variable of the sample is multiplied by.
        shows_dependence: Whether a search may leave the empty graph.
        cap: That of `bounded_loss`.
        lam0, lam1: Falling penalties to score, or None to search.
    """

    ridge: Any
    pilot_ridge: Any
    power: Any
    offset: Any
    variant: Any
    rescaling: Any
    standardised: Any
    shows_dependence: Any
    gamma: Any
    cap: Any
    tol: Any
    lam0: Any
    lam1: Any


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
