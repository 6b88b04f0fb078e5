"""One stage's penalty, chosen on the folds of one replicate.

The two kernels run on the device, for one fold. `choose_penalty` runs wherever its runner decides:
in JAX, or in NumPy.
"""

import math
from collections.abc import Callable
from typing import Any

from jax import Array

from sgm_jax.methods.problem import Fold, Layout, Problem
from sgm_jax.methods.sgm import noise_level, with_ridge
from sgm_jax.methods.weights import Weights
from sgm_jax.runtime.runners import SoloRunner
from sgm_jax.solver.batching import when
from sgm_jax.solver.columns import Matrix
from sgm_jax.solver.line import Line, extended, open_line, start_at
from sgm_jax.solver.solution import Report, Status
from sgm_jax.solver.trees import numpy_for
from sgm_jax.tuning import grids
from sgm_jax.tuning.config import Config, Hyperparameters
from sgm_jax.tuning.criteria import MANY_VARIABLES, ScoreContext
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.search import DONE, FINAL, Choice, search

# This share of the tolerance is left for rounding, so that it holds when checked in float64.
ROUNDING_SHARE = 0.25
# At the tolerance, one graph in 30 has an edge that another solver would leave out. So up to
# `MANY_VARIABLES`, the solve at a penalty that was searched for aims at this share of it.
CLOSER = 0.15


def prepare(fold: Fold, rescaling: Array, ridge: Array, p: Array) -> Fold:
    """The fold on the trial's scale, and with its ridge."""
    train, held_out = (cov.rescaled(rescaling) for cov in (fold.train, fold.held_out))
    return fold._replace(train=with_ridge(train, ridge, fold.n, p), held_out=held_out)


def _set_up_fold(
    static: tuple[Callable[[Fold, Weights, Layout], Problem], Layout],
    factors: Array | None,
    common: tuple[Array, Array, Array, Array],
    fold: Fold,
    pilot: Matrix | None,
    offset: Array | None,
    tops_grid: Array | None,
) -> tuple[Problem, Line, Array, Array]:
    """The fold's problem, start, variances and `lambda_max`.

    The last is computed only where `tops_grid` holds, and not compiled if that is None.
    """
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


def _search_tolerances(
    config: Config, sample: Sample, tol: Array, last: Array
) -> tuple[Array, Array]:
    """Each fold's tolerance while the search goes on, and the last fold's for its final solve."""
    xp, few, quadratic = numpy_for(tol), sample.p <= MANY_VARIABLES, config.method.quadratic
    share = xp.where(few, *config.criterion.tolerances)
    loose = xp.maximum((1 - ROUNDING_SHARE) * tol, share * noise_level(sample.folds.n, sample.p))
    if len(last) > 1 and quadratic:
        # The fold of all rows is not scored, so it waits for the final solve.
        loose = xp.where(last, math.inf, loose)
    return loose, xp.where(few & quadratic, CLOSER, 1 - ROUNDING_SHARE) * tol


def choose_penalty(
    run: SoloRunner,
    config: Config,
    sample: Sample,
    hyper: Hyperparameters,
    build: Callable[[Fold, Weights, Layout], Problem],
    weights: tuple[Matrix | None, Array | None],
    given: Array | None,
    grid: Callable[[Array], Array],
    noise: Array,
) -> tuple[Any, Any, Array, Array, Choice]:
    """Choose a stage's penalty: among those `given`, or else near those of the grid.

    Args:
        build: Makes a fold's problem.
        weights: Each fold's pilot and offset, if the stage has them.
        grid: From the penalty of the empty graph to the penalties to go down.
        noise: About the penalty below which noise makes edges.

    Returns:
        Each fold's problem, its solver's state at that penalty, its variances, and its columns'
        held-out losses (zeros if the criterion takes none); and the choice.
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
    lams, loose, tight = given, accepted, accepted
    if lams is None:
        loose, tight = _search_tolerances(config, sample, hyper.tol, last)
        # Exactly at the largest penalty, rounding could let an edge in.
        lams = grid(grids.round_up(xp.asarray(largest[-1]) * (1 + hyper.tol)))
        lams = xp.where(hyper.shows_dependence | (xp.arange(len(lams)) == 0), lams, math.nan)
    cov = sample.whole.train.rescaled(hyper.rescaling).matrix if criterion.rows == "all" else None

    def solve(state: tuple[Any, Array], lam: Array, phase: Array) -> tuple[Any, Report, Array]:
        # The folds that are not reported only have to be good enough to choose by. At an infinite
        # tolerance a solve takes no step.
        (lines, losses), final = state, phase == FINAL
        tols = xp.where(phase == DONE, math.inf, xp.where(final & last, tight, loose))
        static = criterion.measure, config.max_steps
        lines, reports, measures = run.map(_solve_fold, static, (lam, cov), problems, lines, tols)
        statuses, steps, residuals = map(xp.asarray, reports)
        # A solve that fell short of `tight` may still be as close as was asked.
        enough = (residuals <= accepted) & (statuses <= Status.STEP_LIMIT.value)
        statuses = xp.where(enough, Status.CONVERGED.value, statuses)
        worst = statuses.max()
        status = xp.where(final & (worst <= Status.ROUNDING.value), statuses[-1], worst)
        measures = xp.asarray(measures)
        state = lines, measures if criterion.rows == "folds" else losses
        return state, Report(status, steps.sum(dtype="int32"), residuals[-1]), measures

    units = xp.where(hyper.standardised, 1, variances)
    cap = hyper.cap if config.method.dtrace else xp.full_like(hyper.cap, math.inf)
    context = ScoreContext(
        folds.share, folds.effective_n[-1], sample.mask, hyper.gamma, noise, units, cap
    )
    # On a pattern that is too small a solve is of another problem, so its score must not be used.
    strict = config.layout.capacity is not None
    start = starts, xp.zeros_like(variances)
    state, choice = search(run, solve, start, lams, criterion, context, given is not None, strict)
    (states, _, _), losses = state
    return problems, states, variances, losses, choice
