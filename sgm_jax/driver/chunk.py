"""Steer one chunk of replicates through its stages. Only a few numbers reach the host."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from sgm_jax.driver import devices
from sgm_jax.driver.plan import Plan
from sgm_jax.driver.settings import Penalties, Settings
from sgm_jax.methods.catalog import Variant
from sgm_jax.methods.joint import pool_diagonal
from sgm_jax.methods.path import Layout
from sgm_jax.methods.sgm import PAPER_RIDGE
from sgm_jax.solver.columns import Matrix
from sgm_jax.solver.solution import Report, Status
from sgm_jax.tuning.criteria import LOSS_CAP
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.repair import Bottom, find_bottom, repair
from sgm_jax.tuning.stages import Estimate, Knobs, Pilot, Spec, last_fold, tune_final, tune_pilot

Mask = NDArray[np.bool_]

# A ridge a shrinks a column by `a * diagonal` times the noise level. Smaller ridges are tried, in
# turn, while that multiple is above this on average. On the paper's models it is below 0.15.
SMALLER_RIDGES = (0.007, 0.001)
FELT_SHRINKAGE = 0.25
# The noise in a column's gradient grows as the root of its diagonal precision, but all share
# one penalty. So if the largest is this many times the median, the variables are rescaled to a unit
# diagonal precision and fitted again. The ridge hides some of it, so that may take a few turns.
UNEVEN, RESCALINGS = 4.0, 2


class Outcome(NamedTuple):
    """A chunk's results. `precision` and `report` are the estimate's, after any repair.

    `sample` is what was fitted, and `rescaled` whether the driver chose its scale.
    `bottom`, `status`, `repaired` and `rescaled` are on the host, and the rest on the devices.
    """

    estimate: Estimate
    precision: Matrix
    report: Report
    bottom: Bottom
    status: NDArray[np.int32]
    repaired: Mask
    sample: Sample
    rescaled: Mask
    stretch: Array | None = None


class _Leader(NamedTuple):
    """Each member's best estimate so far, with what the host knows of it."""

    estimate: Estimate
    status: NDArray[np.int32]
    score: NDArray[Any]
    diagonal: NDArray[Any]
    neighbours: NDArray[Any]
    variant: NDArray[np.intp]
    power: NDArray[Any]


def _variances(sample: Sample) -> Array:
    return last_fold(sample.train).variances


def _pool(sample: Sample, precision: Matrix, units: Array) -> tuple[Matrix, Array]:
    return pool_diagonal(precision, units + jnp.log(sample.scale), sample.n[-1])


@dataclass(frozen=True)
class Chunk:
    """Replicates on the devices.

    Attributes:
        members: Each one's place in the whole batch.
        active: Which of them to solve.
        evidence: Which of them may leave the empty graph in a search.
        variance: Their typical variance, which is the unit of the default ridge.
    """

    settings: Settings
    plan: Plan
    sample: Sample
    members: NDArray[np.intp]
    active: Mask
    prior: Array | None = None
    evidence: Any = True
    variance: Any = 1.0

    @property
    def first_ridge(self) -> float:
        if self.settings.ridge is not None:
            return self.settings.ridge
        return PAPER_RIDGE if self.settings.estimator.ridge else 0.0

    @property
    def variants(self) -> tuple[Variant, ...]:
        """The method's variants, less what the settings fix."""
        settings = self.settings
        variants = settings.estimator.variants
        if settings.pilot_ridge is not None:
            every = dict.fromkeys(power for variant in variants for power in variant.powers)
            variants = (Variant(settings.pilot_ridge, tuple(every)),)
        if settings.power is not None:
            variants = tuple(variant._replace(powers=(settings.power,)) for variant in variants)
        return variants

    def solve(self, log_units: Any = 0.0) -> Outcome:
        """Tune, check and repair. The host has divided the columns by `exp(log_units)`."""
        settings, method = self.settings, self.settings.estimator
        chunk, rescaled = self._on_its_scale()
        leader = chunk._best_variant(self.first_ridge)
        balances = method.rescales and settings.robust and settings.standardize is True
        before = np.full_like(leader.diagonal, np.inf)
        for _ in range(RESCALINGS if balances and settings.lam1 is None else 0):
            usual = np.median(leader.diagonal, axis=1, keepdims=True)
            # A duplicate has no right scale: it is as determined as before, however it is scaled.
            free = (leader.neighbours > 1.5) & (leader.diagonal < before / 2)
            diagonal, before = np.where(free, leader.diagonal, usual), leader.diagonal
            uneven = (diagonal > UNEVEN * usual).any(axis=1)
            uneven &= (
                self.active & (leader.status <= Status.STEP_LIMIT) & (diagonal.min(axis=1) > 0)
            )
            if not uneven.any():
                break
            chunk = chunk._rescaled(np.sqrt(np.where(uneven[:, None], diagonal, 1)))
            again = replace(chunk, active=uneven)._best_variant(self.first_ridge)
            leader, rescaled = self._merge(uneven, again, leader), rescaled | uneven
        if settings.ridge is None and method.ridge and settings.tunes and settings.rule.ranks_fits:
            leader = chunk._lower_ridge(leader, self.active)
        outcome = chunk._make_definite(leader, rescaled)
        if not method.pools:
            return outcome
        units = devices.place(self.plan, np.zeros(self.sample.scale.shape) + log_units)
        pooled, stretch = devices.apply(
            self.plan, _pool, self.active, chunk.sample, outcome.precision, units
        )
        return outcome._replace(precision=pooled, stretch=stretch)

    def _rescaled(self, factors: Any) -> "Chunk":
        factors = devices.place(self.plan, np.ones(self.sample.scale.shape) * factors)
        sample = devices.apply(self.plan, Sample.rescaled, self.active, self.sample, factors)
        return replace(self, sample=sample)

    def _on_its_scale(self) -> tuple["Chunk", Mask]:
        """The chunk to fit first, and where its scale is of the driver's choosing.

        The defaults suit variances near 1. Data that are not standardised are brought near that by
        one factor for all columns, unless the user gave something in the data's own units.
        """
        settings, none = self.settings, np.zeros_like(self.active)
        if np.ndim(settings.standardize):
            return self._rescaled(settings.standardize), none
        if settings.standardize or settings.ridge is not None:
            return self, none
        variances = devices.fetch(devices.apply(self.plan, _variances, self.active, self.sample))
        logs = np.log2(np.where(self.active[:, None] & (variances > 0), variances, 1)).mean(axis=1)
        variance = np.exp2(2 * np.trunc(logs / 2))
        given = settings.lam0, settings.lam1, settings.pilot_ridge, settings.offset
        if any(value is not None for value in given):
            return replace(self, variance=variance), none
        return self._rescaled(variance[:, None] ** -0.5), variance != 1

    def _best_variant(self, ridge: float) -> _Leader:
        leader, open_ = None, self.active
        for number, variant in enumerate(self.variants):
            pilot = self.pilot(self.knobs(ridge, number), open_)
            for power in variant.powers:
                rival = self._final(ridge, number, power, pilot, open_)
                leader = rival if leader is None else self._contest(leader, rival, open_)[0]
                if not self.settings.tunes:
                    return leader
            assert leader is not None
            # Where a high power has won, the signal is strong, and a blunter pilot cannot help.
            if not (open_ := open_ & (leader.power <= 1)).any():
                break
        assert leader is not None
        return leader

    def _lower_ridge(self, leader: _Leader, open_: Mask) -> _Leader:
        for last, ridge in pairwise((PAPER_RIDGE, *SMALLER_RIDGES)):
            felt = last * self.variance * leader.diagonal.mean(axis=1) > FELT_SHRINKAGE
            open_ = open_ & felt & (leader.status <= Status.ROUNDING)
            if not open_.any():
                break
            pilot = self.pilot(self.knobs(ridge, leader.variant), open_)
            rival = self._final(ridge, leader.variant, leader.power, pilot, open_)
            leader, open_ = self._contest(leader, rival, open_)
        return leader

    def _contest(self, leader: _Leader, rival: _Leader, entered: Mask) -> tuple[_Leader, Mask]:
        """The better of the two for each member, and where that is the rival."""
        failed, rival_failed = leader.status > Status.ROUNDING, rival.status > Status.ROUNDING
        wins = entered & ~rival_failed & (failed | (rival.score < leader.score))
        # An entry that was too narrow has not had its chance, so the member must run again.
        narrow = Status.TOO_NARROW
        wins = (wins | (entered & (rival.status == narrow))) & (leader.status != narrow)
        return self._merge(wins, rival, leader), wins

    def _merge(self, where: Mask, new: _Leader, old: _Leader) -> _Leader:
        estimate = devices.merge(self.plan, where, new.estimate, old.estimate)
        known = (np.where(where, a.T, b.T).T for a, b in zip(new[1:], old[1:], strict=True))
        return _Leader(estimate, *known)

    def _make_definite(self, leader: _Leader, rescaled: Mask) -> Outcome:
        estimate, status = leader.estimate, leader.status
        precision, report = estimate.precision, estimate.last.report
        bottom = devices.fetch(
            devices.apply(self.plan, find_bottom, self.active, self.sample, estimate)
        )
        repaired = np.zeros_like(self.active)
        if self.settings.repair and self.settings.estimator.dtrace:
            # A member that will run again is repaired then.
            again = (status == Status.TOO_NARROW) | (status >= Status.DIVERGED)
            repaired = self.active & ~again & ~bottom.safe
        if repaired.any():
            needs = devices.place(self.plan, (bottom, repaired))
            precision, report = self.launch(repair, None, self.active, estimate, *needs)
            status = np.maximum(status, devices.fetch(report.status))
        return Outcome(estimate, precision, report, bottom, status, repaired, self.sample, rescaled)

    def knobs(self, ridge: float, variant: Any = 0, power: Any = 1.0) -> Knobs:
        """`variant`, a place in `variants`, and `power` may differ between the members."""
        settings, variants = self.settings, self.variants

        def grids(lams: Penalties) -> NDArray[Any] | None:
            if lams is None:
                return None
            falling = -np.sort(-np.atleast_2d(np.asarray(lams, float)))
            return falling[self.members % len(falling)]

        values = (
            ridge * self.variance,
            np.take([ridge if v.pilot_ridge is None else v.pilot_ridge for v in variants], variant)
            * (self.variance if settings.pilot_ridge is None else 1),
            np.take([v.chance_entries for v in variants], variant),
            power,
            np.take([settings.offset or v.offset for v in variants], variant),
            settings.gamma,
            LOSS_CAP if settings.robust else math.inf,
            settings.tol,
            np.logical_or(self.evidence, not settings.robust),
        )
        each: list[Any] = [np.full(len(self.members), value, float) for value in values]
        return devices.place(
            self.plan, Knobs._make([*each, *map(grids, (settings.lam0, settings.lam1))])
        )

    def launch(self, kernel: Any, capacity: int | None, active: Mask, *arguments: Any) -> Any:
        settings, plan = self.settings, self.plan
        layout = Layout(plan.width, capacity, plan.mesh if plan.share_columns else None)
        method = settings.estimator._replace(variants=(), pools=False)
        standardize = bool(settings.standardize)
        spec = Spec(method, settings.rule, layout, settings.max_steps, plan.vectorise, standardize)
        return devices.launch(plan, kernel, spec, self.prior, active, self.sample, *arguments)

    def pilot(self, knobs: Knobs, active: Mask) -> Pilot | None:
        if self.settings.estimator.pilot is None:
            return None
        return self.launch(tune_pilot, None, active, knobs)

    def _final(
        self, ridge: float, variant: Any, power: Any, pilot: Pilot | None, active: Mask
    ) -> _Leader:
        capacity = None
        if pilot is not None and self.plan.width is not None and self.settings.estimator.scales:
            p = self.sample.scale.shape[-1]
            blocks = devices.fetch(pilot.blocks)[active].max(initial=p)
            capacity = p * 2 ** math.ceil(math.log2(blocks / p))
        estimate = self.launch(
            tune_final, capacity, active, self.knobs(ridge, variant, power), pilot
        )
        status, score, diagonal, neighbours = devices.fetch(
            (estimate.status, estimate.last.score, estimate.diagonal, estimate.neighbours)
        )
        return _Leader(
            estimate, status, score, diagonal, neighbours, np.asarray(variant), np.asarray(power)
        )
