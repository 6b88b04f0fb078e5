"""The two stages, each tuned on the folds of one replicate."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sgm_jax.methods.catalog import Method
from sgm_jax.methods.problem import Fold, Layout, Problem
from sgm_jax.methods.sgm import noise_level, with_ridge
from sgm_jax.methods.weights import Weights, default_offset, mutual_strength
from sgm_jax.runtime.runners import SoloRunner
from sgm_jax.solver.batching import when
from sgm_jax.solver.columns import (
    Columns,
    Matrix,
    compact,
    diagonal,
    entries,
    off_diagonal,
)
from sgm_jax.solver.fista import rounding_floor
from sgm_jax.solver.line import Line, extended, open_line, start_at
from sgm_jax.solver.pattern import blocks_needed
from sgm_jax.solver.solution import Report, Status, worsen_status
from sgm_jax.solver.trees import last_of, numpy_for
from sgm_jax.tuning import grids
from sgm_jax.tuning.criteria import (
    MANY_VARIABLES,
    PILOT_LOSS,
    Criterion,
    ScoreContext,
)
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.search import DONE, FINAL, Choice, search

# This share of the tolerance is left for rounding, so that it holds when checked in float64.
ROUNDING_SHARE = 0.25
# At the tolerance, one graph in 30 has an edge that another solver would leave out. So up to
# `MANY_VARIABLES`, the solve at a penalty that was searched for aims at this share of it.
CLOSER = 0.15
# A precision that the ridge has cut to less than this share tells little more of its true size.
LEAST_KEPT = 0.1


class Config(NamedTuple):
    """What is static: each value is compiled anew.

    Attributes:
        unit: What takes on the typical variance of data that are not standardised, if anything.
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


class Pilot(NamedTuple):
    """Every fold's pilot, its ridge, and the most blocks that any of their patterns needs."""

    folds: Matrix
    choice: Choice
    ridge: Array
    blocks: Array


class Selection(NamedTuple):
    """A tuned estimate, on the scale of its sample times `hyper.rescaling`. See `Fit` too.

    Attributes:
        pilot_choice, choice: The searches for lam0 and for lam1.
        pilot_ridge, offset: The values that were used.
        blocks: Those of the `Pilot`.
        status: The worst of the stages' and the repair's.
        deviations: (p,) Those of the variables, on that scale.
        diagonal: (p,) About that of the precision matrix without its shrinkage. Padding is NaN.
        neighbours: (p,) The number of variables that share each column's size about equally.
        floor, definite, repaired, lift, stretch: What `repair.py` adds, once the trials are over.
    """

    precision: Matrix
    pilot: Matrix | None
    choice: Choice
    offset: Any
    status: Any
    deviations: Any
    diagonal: Any
    neighbours: Any
    hyper: Any = None
    pilot_choice: Choice | None = None
    pilot_ridge: Any = None
    blocks: Any = None
    floor: Any = None
    definite: Any = None
    repaired: Any = None
    lift: Any = None
    stretch: Any = None


def prepare(fold: Fold, rescaling: Array, ridge: Array, p: Array) -> Fold:
    """The fold on the trial's scale, and with its ridge."""
    train, held_out = (cov.rescaled(rescaling) for cov in (fold.train, fold.held_out))
    return fold._replace(train=with_ridge(train, ridge, fold.n, p), held_out=held_out)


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


def _set_up_fold(
    static: tuple[Callable[[Fold, Weights, Layout], Problem], Layout],
    factors: Array | None,
    common: tuple[Array, Array, Array, Array],
    fold: Fold,
    pilot: Matrix | None,
    offset: Array | None,
    tops_grid: Array | None,
) -> tuple[Problem, Line, Array, Array]:
    """Its problem, start and variances; and its `lambda_max`, if a grid starts from that."""
    (build, layout), (rescaling, ridge, power, p) = static, common
    weights = Weights(factors, pilot, offset, power)
    problem, largest = build(prepare(fold, rescaling, ridge, p), weights, layout), 0 * ridge
    if tops_grid is not None:
        largest = when(tops_grid, problem.lambda_max, largest)
    return problem, open_line(problem.start()), fold.train.variances * rescaling**2, largest


def _solve_fold(
    static: tuple[Callable[[Problem, Any, Any], Array], int],
    _: Array | None,
    common: tuple[Array, Array | None],
    problem: Problem,
    line: Line,
    tol: Array,
) -> tuple[Line, Report, Array]:
    """Solve at one penalty, and take the criterion's measure of the solution."""
    (measure, max_steps), (lam, cov) = static, common
    state, report = problem.solve(start_at(line, lam), lam, tol, max_steps)
    line = extended(line, state, lam, report.status < Status.DIVERGED.value)
    return line, report, measure(problem, state, cov)


def _tune(
    run: SoloRunner,
    config: Config,
    sample: Sample,
    hyper: Hyperparameters,
    build: Callable[[Fold, Weights, Layout], Problem],
    weights: tuple[Matrix | None, Array | None],
    given: Array | None,
    grid: Callable[[Array], Array],
    noise: Array,
) -> tuple[Any, Any, Array, Choice]:
    """Choose a stage's penalty: among those `given`, or else near those of the grid.

    Args:
        build: Makes a fold's problem.
        weights: Each fold's pilot and offset, if the stage has them.
        grid: From the penalty of the empty graph to the penalties to go down.
        noise: About the penalty below which noise makes edges.

    Returns:
        Each fold's problem, its solver's state at that penalty, and its variances; and the choice.
    """
    xp, folds, criterion, p = numpy_for(hyper.tol), sample.folds, config.criterion, sample.p
    last = xp.arange(len(folds.n)) == len(folds.n) - 1
    common = hyper.rescaling, hyper.ridge, hyper.power, p
    problems, starts, variances, largest = run.map(
        _set_up_fold,
        (build, config.layout),
        common,
        folds,
        *weights,
        last if given is None else None,
    )
    variances = xp.asarray(variances)

    accepted = (1 - ROUNDING_SHARE) * hyper.tol
    tight, loose, lams = accepted, xp.full_like(folds.n, accepted), given
    if lams is None:
        few = p <= MANY_VARIABLES
        tight = xp.where(few & config.method.quadratic, CLOSER * hyper.tol, accepted)
        loose = xp.maximum(accepted, xp.where(few, *criterion.tolerances) * noise_level(folds.n, p))
        if len(loose) > 1 and config.method.quadratic:
            # The fold of all rows is not scored, so it waits for the final solve.
            loose = xp.where(last, math.inf, loose)
        # Exactly at the largest penalty, rounding could let an edge in.
        lams = grid(grids.round_up(xp.asarray(largest[-1]) * (1 + hyper.tol)))
        lams = xp.where(hyper.shows_dependence | (xp.arange(len(lams)) == 0), lams, math.nan)
    cov = sample.whole.train.rescaled(hyper.rescaling).matrix if criterion.rows == "all" else None

    def solve(lines: Any, lam: Array, phase: Array) -> tuple[Any, Report, Array]:
        # The folds that are not reported only have to be good enough to choose by.
        final = phase == FINAL
        tols = xp.where(phase == DONE, math.inf, xp.where(final & last, tight, loose))
        static = criterion.measure, config.max_steps
        lines, reports, measures = run.map(_solve_fold, static, (lam, cov), problems, lines, tols)
        statuses, steps, residuals = map(xp.asarray, reports)
        enough = (residuals <= accepted) & (statuses <= Status.STEP_LIMIT.value)
        statuses = xp.where(enough, Status.CONVERGED.value, statuses)
        worst = statuses.max()
        status = xp.where(final & (worst <= Status.ROUNDING.value), statuses[-1], worst)
        return lines, Report(status, steps.sum(dtype="int32"), residuals[-1]), xp.asarray(measures)

    units = xp.where(hyper.standardised, 1, variances)
    cap = hyper.cap if config.method.dtrace else xp.full_like(hyper.cap, math.inf)
    context = ScoreContext(
        folds.share, folds.effective_n[-1], sample.mask, hyper.gamma, noise, units, cap
    )
    # On a pattern that is too small a solve is of another problem, so its score must not be used.
    strict = config.layout.capacity is not None
    lines, choice = search(run, solve, starts, lams, criterion, context, given is not None, strict)
    return problems, lines[0], variances, choice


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
    problems, states, _, choice = _tune(run, *own, method.pilot, (None, None), given, grid, noise)

    width = config.layout.width if method.sparse else None
    pilots, crowded, blocks = run.map(_estimate_pilot, width, None, problems, states)
    report = worsen_status(choice.report, xp.asarray(crowded).any(), Status.TOO_NARROW)
    choice = _noting_rounding(choice._replace(report=report), last_of(pilots), hyper.tol)
    return Pilot(pilots, choice, ridge, xp.asarray(blocks).max())


def tune_final(
    run: SoloRunner, config: Config, sample: Sample, hyper: Hyperparameters, pilot: Pilot | None
) -> Selection:
    """Choose lam1, by the last stage's criterion. What the caller knows already is left out."""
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
    weights = None if pilot is None else pilot.folds, offset
    problems, states, variances, choice = _tune(
        run, config, sample, hyper, config.method.final, weights, hyper.lam1, grid, noise
    )
    precision = run(_estimate, None, *last_of((problems, states)))
    choice = _noting_rounding(choice, precision, hyper.tol)

    own = precision if pilot is None else jax.tree.map(xp.asarray, last_of(pilot.folds))
    squares = (off_diagonal(own) / abs(entries(own)).max(axis=1, keepdims=True)) ** 2
    # A ridge d turns a precision t into t / (1 + d t), which is undone as far as is safe.
    shrunk = xp.maximum(diagonal(precision), diagonal(own))
    kept = xp.maximum(1 - hyper.ridge * noise_level(sample.folds.n[-1], p) * shrunk, LEAST_KEPT)
    return Selection(
        precision,
        pilot=None if pilot is None else own,
        choice=choice,
        offset=offset[-1],
        status=xp.maximum(choice.report.status, 0 if pilot is None else pilot.choice.report.status),
        deviations=xp.sqrt(variances[-1]),
        diagonal=xp.where(sample.mask, shrunk / kept, math.nan),
        neighbours=squares.sum(axis=1) ** 2 / (squares**2).sum(axis=1),
    )
