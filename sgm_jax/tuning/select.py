"""The tuned estimator: Remark 2 of Yin, Song and Zou, and what the defaults put around it.

`fit` and `tune` both run this page. It does no arithmetic on matrices itself: it hands each stage
to a `Runner`, which traces it in place, or launches it for one replicate or for a chunk.
"""

import math

import numpy as np

from sgm_jax.runtime import sizes
from sgm_jax.runtime.runners import Runner
from sgm_jax.solver.schedule import LANES
from sgm_jax.solver.solution import Status
from sgm_jax.tuning import trials
from sgm_jax.tuning.config import Config, Hyperparameters
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.repair import check_eigenvalues, pool, raise_eigenvalues
from sgm_jax.tuning.stages import Pilot, Selection, tune_final, tune_pilot
from sgm_jax.tuning.trials import Trial


def select(run: Runner, config: Config, sample: Sample, hyper: Hyperparameters) -> Selection:
    """Tune the penalties; then again on another scale, variant or ridge, if that may do better."""

    def attempt(some: Runner, trial: Trial, best: Selection | None) -> tuple[Trial, Selection]:
        candidate = remark_2(some, config, sample, trial.hyper)
        wins = trial.wanted
        if best is not None:
            wins = wins & trials.wins(trial, candidate, best)
            candidate = run.where(wins, candidate, best)
        return trials.following(config, trial, candidate, wins), candidate

    best = run.repeat(attempt, trials.first(run, config, sample, hyper))
    best = _make_definite(run, config, sample, best)
    if config.method.pools:
        precision, stretch = run(pool, None, sample, best.hyper, best.precision)
        best = best._replace(precision=precision, stretch=stretch)
    return best


def remark_2(run: Runner, config: Config, sample: Sample, hyper: Hyperparameters) -> Selection:
    """Choose lam0 by the pilot's held-out loss. Then fix the weights, and choose lam1 likewise."""
    stage = config.of_a_stage()
    pilot = None if config.method.pilot is None else run.stage(tune_pilot, stage, sample, hyper)
    stage = _with_room_for(stage, pilot, sample)
    candidates = []
    for power in trials.powers(config, hyper):
        own = hyper._replace(power=power)
        candidates.append(run.stage(tune_final, stage, sample, own, pilot)._replace(hyper=own))
    best, *others = candidates
    for other in others:
        best = run.where(trials.improves(other, best), other, best)
    return best


def _with_room_for(config: Config, pilot: Pilot | None, sample: Sample) -> Config:
    """Size the pattern of (2.1) for the largest pilot of the chunk. Each size is compiled."""
    layout, p = config.layout, sample.mask.shape[-1]
    if pilot is None or layout.width is None or not config.method.sparse:
        return config
    needed = np.max(pilot.blocks, initial=p) / p
    each = sizes.reusable(
        needed * 4**layout.growth, layout.least_blocks, (config, sample.mask.shape)
    )
    each = min(each, math.ceil(layout.width / LANES) ** 2)
    return config._replace(layout=layout._replace(capacity=math.ceil(p * each)))


def _make_definite(run: Runner, config: Config, sample: Sample, best: Selection) -> Selection:
    """Raise the eigenvalues of an estimate that is indefinite, or nearly so."""
    floor, safe, definite, lift = run(check_eigenvalues, None, sample, best.hyper, best.precision)
    best = best._replace(floor=floor, definite=definite, repaired=safe & False, lift=0 * floor)
    if not config.method.repairs:
        return best
    # One that must be solved again, with more room or more digits, is repaired then.
    wanted = ~safe & (best.status < Status.TOO_NARROW)
    repair = _with_room_for(config.of_a_stage(), best.pilot, sample)
    raised = run.when(
        wanted, lambda some: some(raise_eigenvalues, repair, sample, best, lift, wanted), best
    )
    return raised._replace(hyper=best.hyper)
