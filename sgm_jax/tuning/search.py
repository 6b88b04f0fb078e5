"""The penalty search: a warm-started path down a grid, a look between its points, a final solve.

All three are iterations of one loop, so the solver is compiled once.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from sgm_jax.runtime.runners import SoloRunner
from sgm_jax.solver.solution import Report, Status
from sgm_jax.solver.trees import numpy_for, tree_where
from sgm_jax.tuning.criteria import Criterion, Curve, ScoreContext

PATH, REFINE, FINAL, DONE = range(4)


class Choice(NamedTuple):
    """The chosen penalty, its score, the curve behind it, and the report of its solve."""

    lam: Array
    score: Array
    curve: Curve
    report: Report


def search(
    run: SoloRunner,
    solve: Callable[[Any, Array, Array], tuple[Any, Report, Array]],
    start: Any,
    grid: Array,
    criterion: Criterion,
    context: ScoreContext,
    exhaustive: bool = False,
    strict: bool = False,
) -> tuple[Any, Choice]:
    """Choose a penalty, and return the solver's state at it.

    Args:
        solve: From a state, a penalty and the phase, to a state, a report and what the criterion
            measures. A replicate that is `DONE` comes only because others in its batch are not.
        grid: Falling penalties, which may end in NaN.
        exhaustive: Score every point of the grid, and nothing else.
        strict: A solve that is `TOO_NARROW` ends the search even if it would not have been chosen.
    """
    xp, points = numpy_for(grid), len(grid)
    places = xp.arange(points + criterion.refinements, dtype="int32")
    unused = xp.full(len(places), math.nan, grid.dtype)
    grid = xp.concatenate([grid, unused[: criterion.refinements + 1]])

    def iterate(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        # `lam` is the penalty to try now, `place` where it goes on the curve, and `refined` how
        # many have been tried after the grid. `best` is the state at the best penalty so far.
        phase, lam, place, refined, state, best, latest = carry
        state, report, measures = solve(state, lam, phase)
        value, error, losses = (x.astype(lam.dtype) for x in criterion.score(measures, context))
        value = xp.where(report.status < Status.DIVERGED.value, value, math.inf)
        point = Curve(lam, value, error, losses[None], report.solved)
        curve = tree_where(places == place, point, latest.curve)
        chosen = criterion.choose(curve).astype("int32")
        best = run.where(chosen == place, state, best)

        narrow = report.status == Status.TOO_NARROW.value
        done = (phase == FINAL) | (narrow & ((chosen == place) | exhaustive | strict))
        descend = (phase == PATH) & ~done & ~xp.isnan(grid[place + 1])
        between = unused[0]
        if not exhaustive:
            descend &= ~criterion.passed(curve, place, context) & ~narrow
            between = run.when(
                ~done & ~descend & (refined < criterion.refinements),
                lambda _: criterion.refine(curve, context, phase == PATH).astype(lam.dtype),
                between,
            )
        refine = xp.isfinite(between)

        latest = Choice(
            lam, value, curve, report._replace(steps=latest.report.steps + report.steps)
        )
        phase = xp.where(done, DONE, xp.where(descend, PATH, xp.where(refine, REFINE, FINAL)))
        lam = xp.where(descend, grid[place + 1], xp.where(refine, between, curve.lam[chosen]))
        place = xp.where(descend | refine, place + 1, chosen)
        state, refined = run.where(descend | done, state, best), refined + refine.astype("int32")
        return phase.astype("int32"), lam, place, refined, state, best, latest

    losses = xp.full((len(places), len(context.share)), math.nan, grid.dtype)
    curve, zero = Curve(unused, unused, unused, losses, places < 0), places[0]
    choice = Choice(grid[0], unused[0], curve, Report(zero, zero, unused[0]))
    first = zero + (FINAL if points == 1 else PATH), grid[0], zero, zero, start, start, choice
    # The last solve is at the chosen penalty.
    *_, state, _, choice = run.while_loop(lambda carry: carry[0] != DONE, iterate, first)
    return state, choice
