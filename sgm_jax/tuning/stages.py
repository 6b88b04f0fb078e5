"""The two stages, each tuned on the folds of one replicate."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sgm_jax.methods.losses import gaussian_gain
from sgm_jax.methods.problem import Problem
from sgm_jax.methods.sgm import noise_level
from sgm_jax.methods.weights import Weights, default_offset, mutual_strength
from sgm_jax.runtime.runners import SoloRunner
from sgm_jax.solver.columns import Columns, Matrix, compact, diagonal, entries, off_diagonal
from sgm_jax.solver.fista import rounding_floor
from sgm_jax.solver.pattern import blocks_needed
from sgm_jax.solver.solution import Status, worsen_status
from sgm_jax.solver.trees import last_of, numpy_for
from sgm_jax.tuning import grids
from sgm_jax.tuning.config import Config, Hyperparameters
from sgm_jax.tuning.criteria import PILOT_LOSS
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.penalty import ROUNDING_SHARE, choose_penalty
from sgm_jax.tuning.search import Choice

# A precision that the ridge has cut to less than this share tells little more of its true size.
LEAST_KEPT = 0.1


class Pilot(NamedTuple):
    """A tuned first stage.

    Attributes:
        estimate: That of every fold, or in a `Selection` that of the last.
        blocks: The most blocks of the covariance that any fold's pattern of (2.1) needs.
    """

    estimate: Matrix
    choice: Choice
    ridge: Array
    blocks: Array


class Selection(NamedTuple):
    """A tuned estimate, on the scale of its sample times `hyper.rescaling`. See `Fit` too.

    Attributes:
        choice: The search for lam1.
        offset: That of the weights.
        status: The worst of the stages' and the repair's.
        gain: How well it predicts, on a measure without a scale. NaN if the criterion has none.
        deviations: (p,) Those of the variables, on that scale.
        diagonal: (p,) The estimate's diagonal, with the ridge's shrinkage undone. Padding is NaN.
        neighbours: (p,) The number of variables that share each column's size about equally.
        hyper: Those of the trial, which `remark_2` adds.
        floor, definite, repaired, lift, stretch: What `repair.py` adds, once the trials are over.
    """

    precision: Matrix
    pilot: Pilot | None
    choice: Choice
    offset: Any
    status: Any
    gain: Any
    deviations: Any
    diagonal: Any
    neighbours: Any
    hyper: Any = None
    floor: Any = None
    definite: Any = None
    repaired: Any = None
    lift: Any = None
    stretch: Any = None

    def weights(self, factors: Array | None) -> Weights:
        """Those of its last stage."""
        pilot = None if self.pilot is None else self.pilot.estimate
        return Weights(factors, pilot, self.offset, self.hyper.power)


def _given_or_variants(config: Config, hyper: Hyperparameters, name: str) -> Array:
    """The user's value, or else that of the trial's variant, or else NaN."""
    xp, given = numpy_for(hyper.ridge), getattr(hyper, name, math.nan)
    values = [getattr(variant, name) for variant in config.method.variants]
    table = xp.array([math.nan if value is None else value for value in values], hyper.ridge.dtype)
    return xp.where(xp.isnan(given), table[hyper.variant], given)


def offsets(config: Config, sample: Sample, hyper: Hyperparameters) -> tuple[Array, Array]:
    """Each fold's offset of the weights, and whether those are the paper's."""
    xp, own = numpy_for(hyper.ridge), _given_or_variants(config, hyper, "offset")
    return xp.where(xp.isnan(own), default_offset(sample.folds.n, sample.p), own), xp.isnan(own)


def _noting_rounding(choice: Choice, estimate: Matrix, tol: Array) -> Choice:
    """An estimate may be so large that its own rounding breaks the tolerance."""
    coarse = rounding_floor(numpy_for(tol).asarray(entries(estimate))) > ROUNDING_SHARE * tol
    return choice._replace(report=worsen_status(choice.report, coarse, Status.ROUNDING))


def _estimate(_: None, factors: Array | None, problem: Problem, state: Any) -> Matrix:
    return problem.estimate(state)


def _estimate_pilot(
    width: int | None, factors: Array | None, _: None, problem: Problem, state: Any
) -> tuple[Matrix, Array, Array]:
    """With a `width` it is sparse: then whether that is too narrow, and the blocks of (2.1)."""
    pilot, crowded = problem.estimate(state), jnp.array(False)
    if width is None:
        return pilot, crowded, jnp.int32(0)
    if not isinstance(pilot, Columns):
        crowded = jnp.max(jnp.count_nonzero(pilot, axis=1)) > width
        pilot = compact(pilot, pilot != 0, width)
    return pilot, crowded, blocks_needed(mutual_strength(pilot).used)


def tune_pilot(run: SoloRunner, config: Config, sample: Sample, hyper: Hyperparameters) -> Pilot:
    """Choose lam0, by the held-out loss of the first stage."""
    xp, method, n, p = numpy_for(hyper.tol), config.method, sample.folds.effective_n[-1], sample.p
    assert method.pilot is not None
    ridge = _given_or_variants(config, hyper, "pilot_ridge")
    ridge = xp.where(xp.isnan(ridge), hyper.ridge, ridge)

    def grid(largest: Array) -> Array:
        lams = grids.around_guess(largest, n, p)
        if all(variant.chance_entries == math.inf for variant in method.variants):
            return lams
        most = _given_or_variants(config, hyper, "chance_entries")
        least = run(grids.chance_level, None, most, n, p, ridge)
        return xp.where(lams >= xp.minimum(least, lams[0]), lams, math.nan)

    given, noise = hyper.lam0, noise_level(n, p)
    if given is None and config.criterion.rows != "folds":
        # Such a criterion judges a graph, which a pilot is not. Theorem 1 gives its penalty.
        given = grids.INITIAL_GUESS * noise[None]
    own = config._replace(criterion=PILOT_LOSS), sample, hyper._replace(ridge=ridge)
    problems, states, _, _, choice = choose_penalty(
        run, *own, method.pilot, (None, None), given, grid, noise
    )

    width = config.layout.width if method.sparse else None
    pilots, crowded, blocks = run.map(_estimate_pilot, width, None, problems, states)
    report = worsen_status(choice.report, xp.asarray(crowded).any(), Status.TOO_NARROW)
    choice = _noting_rounding(choice._replace(report=report), last_of(pilots), hyper.tol)
    return Pilot(pilots, choice, ridge, xp.asarray(blocks).max())


def _gain(config: Config, sample: Sample, choice: Choice, losses: Array, variances: Array) -> Array:
    """About the columns' mean log of variance over residual variance, in rows that are held out."""
    xp, share = numpy_for(variances), sample.folds.share[:, None]
    if config.criterion.rows == "folds":
        mean = xp.where(share > 0, share * losses, 0).sum(axis=0)
        gains = config.method.gain(mean, variances[-1])
    else:
        # An information criterion estimates n times the Gaussian loss of new rows.
        loss = choice.score / (sample.folds.effective_n[-1] * sample.p)
        gains = gaussian_gain(
            loss if config.criterion.ranks_fits else loss * math.nan, variances[-1]
        )
    return xp.where(sample.mask, gains, 0).sum() / sample.p


def tune_final(
    run: SoloRunner, config: Config, sample: Sample, hyper: Hyperparameters, pilot: Pilot | None
) -> Selection:
    """Choose lam1, by the last stage's criterion."""
    xp, n, p = numpy_for(hyper.tol), sample.folds.effective_n[-1], sample.p
    (offset, papers), step = offsets(config, sample, hyper), config.criterion.step

    def grid(largest: Array) -> Array:
        if pilot is None:
            return grids.around_guess(largest, n, p, step)
        # The paper's offset is meant to keep out the pairs that the pilot left out. Below this
        # penalty it would not, and an empty pilot could lead to any graph at all.
        return grids.even(
            largest, hyper.power, step, xp.where(papers, offset[-1] ** hyper.power, 0)
        )

    # A false edge has a gradient, and a pilot entry, of about the noise's size.
    noise = noise_level(n, p) ** (1 if pilot is None else 1 + hyper.power)
    weights = None if pilot is None else pilot.estimate, offset
    problems, states, variances, losses, choice = choose_penalty(
        run, config, sample, hyper, config.method.final, weights, hyper.lam1, grid, noise
    )
    precision = run(_estimate, None, *last_of((problems, states)))
    choice = _noting_rounding(choice, precision, hyper.tol)

    own = precision
    if pilot is not None:
        own = jax.tree.map(xp.asarray, last_of(pilot.estimate))
        pilot = pilot._replace(estimate=own)
    squares = (off_diagonal(own) / abs(entries(own)).max(axis=1, keepdims=True)) ** 2
    # A ridge d turns a precision t into t / (1 + d t), which is undone as far as is safe.
    shrunk = xp.maximum(diagonal(precision), diagonal(own))
    kept = xp.maximum(1 - hyper.ridge * noise_level(sample.folds.n[-1], p) * shrunk, LEAST_KEPT)
    return Selection(
        precision,
        pilot=pilot,
        choice=choice,
        offset=offset[-1],
        status=xp.maximum(choice.report.status, 0 if pilot is None else pilot.choice.report.status),
        gain=_gain(config, sample, choice, losses, variances),
        deviations=xp.sqrt(variances[-1]),
        diagonal=xp.where(sample.mask, shrunk / kept, math.nan),
        neighbours=squares.sum(axis=1) ** 2 / (squares**2).sum(axis=1),
    )
