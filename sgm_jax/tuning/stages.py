"""A method's stages, tuned on the folds of one replicate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.methods.catalog import Method
from sgm_jax.methods.path import Adaptation, Fold, Layout, Path
from sgm_jax.methods.sgm import noise_level
from sgm_jax.methods.symmetric import pattern_is_enough
from sgm_jax.methods.weights import default_offset, mutual_strength
from sgm_jax.solver.columns import Columns, Matrix, densify, diagonal, entries
from sgm_jax.solver.fista import rounding_floor
from sgm_jax.solver.pattern import blocks_needed
from sgm_jax.solver.solution import Report, Status, flag
from sgm_jax.tuning import ladder
from sgm_jax.tuning.criteria import PILOT_LOSS, Criterion, Evidence, temper
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.search import Tuned, search

# This share of the tolerance is left for rounding, so that it holds when checked in float64.
ROUNDING_SHARE = 0.25


class Spec(NamedTuple):
    """What a stage is compiled for. `vectorise` solves the folds together, not in turn."""

    method: Method
    criterion: Criterion
    layout: Layout
    max_steps: int
    vectorise: bool
    standardize: bool


class Knobs(NamedTuple):
    """What may differ between replicates without a new compilation.

    Attributes:
        lam0, lam1: Falling penalties to score, or None to search.
        offset: The paper's u, or NaN for (np)^-2.
        chance_entries: That of `ladder.cut_short`.
        evidence: 0 if a search must keep to the empty graph.
        gamma, cap: Those of `ebic` and of `temper`.
    """

    ridge: Array
    pilot_ridge: Array
    chance_entries: Array
    power: Array
    offset: Array
    gamma: Array
    cap: Array
    tol: Array
    evidence: Array
    lam0: Array | None
    lam1: Array | None


class Pilot(NamedTuple):
    """Every fold's pilot, and the most blocks that any of their patterns needs."""

    folds: Matrix
    tuned: Tuned
    blocks: Array


class Estimate(NamedTuple):
    """A tuned estimate, on the scale of its sample.

    Attributes:
        status: The worse of the stages'.
        neighbours: The number of variables that share each column's size about equally.
        diagonal: The estimate's or the pilot's, whichever is less shrunk.
    """

    precision: Matrix
    pilot: Matrix | None
    first: Tuned | None
    last: Tuned
    knobs: Knobs
    status: Array
    diagonal: Array
    neighbours: Array


def last_fold(folds: Any) -> Any:
    return jax.tree.map(lambda part: part[-1], folds)


def _over(spec: Spec, function: Callable[..., Any], *folds: Any) -> Any:
    if len(jax.tree.leaves(folds)[0]) == 1:
        return jax.tree.map(lambda part: jnp.asarray(part)[None], function(*last_fold(folds)))
    if spec.vectorise:
        return jax.vmap(function)(*folds)
    return lax.map(lambda arguments: function(*arguments), folds)


def build_fold(fold: Sample, ridge: Array, prior: Array | None) -> Fold:
    shift = ridge * noise_level(fold.n, len(fold.train.variances))
    return Fold(fold.train.plus(shift), fold.held_out, prior)


def adapt(pilot: Matrix | None, n: Array, knobs: Knobs) -> Adaptation | None:
    if pilot is None:
        return None
    offset = default_offset(n, len(entries(pilot)))
    return Adaptation(pilot, jnp.where(jnp.isnan(knobs.offset), offset, knobs.offset), knobs.power)


def by_fold(sample: Sample) -> Sample:
    """The sample without its one field that has no axis of folds."""
    return sample._replace(scale=sample.n)


def reported_fold(sample: Sample, knobs: Knobs, prior: Array | None) -> Fold:
    """What the estimate that is reported was fitted to."""
    return build_fold(last_fold(by_fold(sample)), knobs.ridge, prior)


def _tune(
    paths: Any,
    sample: Sample,
    knobs: Knobs,
    spec: Spec,
    rungs: Array,
    guide: Array,
    slack: float | None,
) -> tuple[Any, Tuned]:
    """Search with solves as loose as `slack`. Without it, solve and score every rung in full."""
    folds, p = len(sample.n), len(sample.scale)
    if slack is not None:
        rungs = jnp.where((knobs.evidence > 0) | (jnp.arange(len(rungs)) == 0), rungs, jnp.nan)
    tight = jnp.full(folds, (1 - ROUNDING_SHARE) * knobs.tol)
    loose = jnp.maximum(tight, (slack or 0) * noise_level(sample.n, p))

    def solve(states: Any, lam: Array, polish: Array) -> tuple[Any, Report]:
        tols = jnp.where(polish & (jnp.arange(folds) == folds - 1), tight, loose)
        states, reports = _over(
            spec,
            lambda path, state, tol: path.solve(state, lam, tol, spec.max_steps),
            paths,
            states,
            tols,
        )
        # The other folds only have to be good enough to choose by.
        worst = jnp.max(reports.status)
        status = jnp.where(polish & (worst <= Status.ROUNDING.value), reports.status[-1], worst)
        return states, Report(status, jnp.sum(reports.steps, dtype=jnp.int32), reports.residual[-1])

    variances = _over(spec, lambda train: train.variances, sample.train)
    variances = jnp.ones_like(variances) if spec.standardize else variances
    cov = last_fold(sample.train).matrix if spec.criterion.rows == "all" else None
    known = Evidence(cov, sample.share, sample.effective_n[-1], p, knobs.gamma, guide)

    def loss(path: Path, state: Any, variances: Array) -> Array:
        losses = path.loss(state)
        return temper(losses, variances, knobs.cap) if spec.method.dtrace else jnp.sum(losses)

    def score(states: Any) -> tuple[Array, Array, Array]:
        if spec.criterion.rows == "folds":
            return spec.criterion.score(_over(spec, loss, paths, states, variances), known)
        dense = _over(spec, lambda path, state: densify(path.estimate(state)), paths, states)
        return spec.criterion.score(dense, known)

    start = _over(spec, lambda path: path.start(), paths)
    return search(solve, score, start, rungs, spec.criterion, known, slack is None)


def _top(path: Path, knobs: Knobs) -> Array:
    # Exactly at the top, rounding could let an edge in. A lattice gives all solvers the same grid.
    return jnp.exp2(jnp.ceil(64 * jnp.log2(path.top() * (1 + knobs.tol))) / 64)


def _guard_rounding(tuned: Tuned, matrix: Matrix, knobs: Knobs) -> Tuned:
    coarse = rounding_floor(entries(matrix)) > ROUNDING_SHARE * knobs.tol
    return tuned._replace(report=flag(tuned.report, coarse, Status.ROUNDING))


def _neighbours(matrix: Matrix) -> Array:
    squares = (entries(matrix) / jnp.max(jnp.abs(entries(matrix)), axis=1, keepdims=True)) ** 2
    off = ~jnp.eye(len(squares), dtype=bool) if isinstance(matrix, Array) else matrix.unit == 0
    squares = jnp.where(off, squares, 0)
    return jnp.sum(squares, axis=1) ** 2 / jnp.sum(squares**2, axis=1)


def tune_pilot(spec: Spec, prior: Array | None, sample: Sample, knobs: Knobs) -> Pilot:
    build = spec.method.pilot
    assert build is not None
    paths = _over(
        spec,
        lambda fold: build(build_fold(fold, knobs.pilot_ridge, prior), spec.layout),
        by_fold(sample),
    )
    n, p = sample.effective_n[-1], len(sample.scale)
    noise = noise_level(n, p)
    rungs = knobs.lam0
    if rungs is None and spec.criterion.rows != "folds":
        # These judge a graph, and a pilot is not one. Theorem 1 gives its penalty instead.
        rungs = ladder.PIVOT * noise[None]
    slack = PILOT_LOSS.slack if rungs is None else None
    if rungs is None:
        rungs = ladder.pivot_ladder(_top(last_fold(paths), knobs), n, p)
        rungs = ladder.cut_short(rungs, knobs.chance_entries, n, p, knobs.pilot_ridge)
    states, tuned = _tune(
        paths, sample, knobs, spec._replace(criterion=PILOT_LOSS), rungs, noise, slack
    )

    pilots = _over(spec, lambda path, state: path.estimate(state), paths, states)
    blocks = jnp.int32(0)
    if isinstance(pilots, Columns) and spec.method.scales:
        blocks = jnp.max(
            _over(spec, lambda pilot: blocks_needed(mutual_strength(pilot).used), pilots)
        )
    return Pilot(pilots, _guard_rounding(tuned, last_fold(pilots), knobs), blocks)


def final_paths(
    spec: Spec, prior: Array | None, sample: Sample, knobs: Knobs, pilot: Pilot | None
) -> Any:
    def build(fold: Sample, pilot: Matrix | None) -> Path:
        ridged = build_fold(fold, knobs.ridge, prior)
        return spec.method.final(ridged, adapt(pilot, fold.n, knobs), spec.layout)

    return _over(spec, build, by_fold(sample), None if pilot is None else pilot.folds)


def tune_final(
    spec: Spec, prior: Array | None, sample: Sample, knobs: Knobs, pilot: Pilot | None
) -> Estimate:
    paths = final_paths(spec, prior, sample, knobs, pilot)
    path, whole = last_fold((paths, by_fold(sample)))
    own_pilot = None if pilot is None else last_fold(pilot.folds)
    noise = noise_level(whole.effective_n, len(sample.scale))
    # A false edge has a gradient, and a pilot entry, of about the noise's size.
    guide = noise if pilot is None else noise ** (1 + knobs.power)
    step = spec.criterion.step
    if knobs.lam1 is not None:
        rungs = knobs.lam1
    elif pilot is None:
        rungs = ladder.pivot_ladder(_top(path, knobs), whole.effective_n, len(sample.scale), step)
    else:
        # The paper's offset is meant to keep out the pairs that the pilot left out. Below this
        # penalty it would not, and an empty pilot would lead to any graph at all.
        least = default_offset(whole.n, len(sample.scale)) ** knobs.power
        least = jnp.where(jnp.isnan(knobs.offset), least, 0)
        rungs = ladder.even_ladder(_top(path, knobs), knobs.power, step, least)
    states, tuned = _tune(
        paths,
        sample,
        knobs,
        spec,
        rungs,
        guide,
        spec.criterion.slack if knobs.lam1 is None else None,
    )

    precision = path.estimate(last_fold(states))
    adaptation = adapt(own_pilot, whole.n, knobs)
    if isinstance(precision, Columns):
        assert adaptation is not None
        fold = reported_fold(sample, knobs, prior)
        enough = pattern_is_enough(fold, adaptation, precision, tuned.lam)
        tuned = tuned._replace(report=flag(tuned.report, ~enough, Status.TOO_NARROW))
    offset = knobs.offset if adaptation is None else adaptation.offset
    tuned = _guard_rounding(tuned, precision, knobs)
    return Estimate(
        precision,
        own_pilot,
        first=None if pilot is None else pilot.tuned,
        last=tuned,
        knobs=knobs._replace(offset=offset),
        status=jnp.maximum(tuned.report.status, 0 if pilot is None else pilot.tuned.report.status),
        neighbours=_neighbours(precision if own_pilot is None else own_pilot),
        diagonal=jnp.maximum(diagonal(precision), 0 if own_pilot is None else diagonal(own_pilot)),
    )
