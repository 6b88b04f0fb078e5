"""The penalty search: walk down a ladder with warm starts, look between rungs, and polish.

All three are turns of one loop on the device, so the solver is compiled once and the host is not
asked anything.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver.fista import unstarted
from sgm_jax.solver.solution import Report, Status
from sgm_jax.solver.trees import either
from sgm_jax.tuning.criteria import Criterion, Curve, Evidence

WALK, REFINE, POLISH, DONE = range(4)


class Tuned(NamedTuple):
    """The chosen penalty, its score, the curve behind it, and the report of its solve."""

    lam: Array
    score: Array
    curve: Curve
    report: Report


class _Search(NamedTuple):
    phase: Array
    place: Array
    refined: Array
    current: Any
    best: Any
    tuned: Tuned


def search(
    solve: Callable[[Any, Array, Array], tuple[Any, Report]],
    score: Callable[[Any], tuple[Array, Array, Array]],
    start: Any,
    ladder: Array,
    criterion: Criterion,
    known: Evidence,
    exhaustive: bool,
) -> tuple[Any, Tuned]:
    """Choose a penalty, and return the solver's state at it.

    Args:
        solve: From a state, a penalty and whether this is the last solve, to a state and a report.
        score: From a state to its score, that score's standard error, and each fold's loss.
        ladder: Falling penalties, which may end in NaN.
        exhaustive: Score every rung and nothing else.
    """
    rungs, folds = len(ladder), len(known.share)
    places = rungs + criterion.refinements
    ladder = jnp.pad(ladder, (0, criterion.refinements), constant_values=jnp.nan)

    def turn(now: _Search) -> _Search:
        phase, place, lam = now.phase, now.place, now.tuned.lam
        state, report = solve(now.current, lam, phase == POLISH)
        value, error, losses = score(state)
        value = jnp.where(report.status < Status.DIVERGED.value, value, jnp.inf)
        point = Curve(lam, value, error, losses, report.status <= Status.ROUNDING.value)
        curve = jax.tree.map(lambda seen, new: seen.at[place].set(new), now.tuned.curve, point)
        chosen = criterion.choose(curve)
        best = either(chosen == place, state, now.best)

        # A rung that outgrew its working set matters only if it might have been chosen.
        narrow = (report.status == Status.TOO_NARROW.value) & ((chosen == place) | exhaustive)
        walk = (phase == WALK) & ~jnp.isnan(ladder[place + 1])
        vertex = jnp.full_like(lam, jnp.nan)
        if not exhaustive:
            walk &= ~criterion.passed(curve, place, known)
            walk &= report.status != Status.TOO_NARROW.value
            vertex = criterion.refine(curve, known, phase == WALK)
        refine = jnp.isfinite(vertex) & (now.refined < criterion.refinements)
        done = (phase == POLISH) | narrow
        phase = jnp.select([done, walk, refine], [DONE, WALK, REFINE], POLISH).astype(jnp.int32)
        lam = jnp.select([done, walk, refine], [lam, ladder[place + 1], vertex], curve.lam[chosen])
        place = jnp.where(walk | refine, place + 1, chosen.astype(jnp.int32))
        report = report._replace(steps=now.tuned.report.steps + report.steps)
        current = either(walk | done, state, best)
        refined = now.refined + (phase == REFINE).astype(jnp.int32)
        return _Search(phase, place, refined, current, best, Tuned(lam, value, curve, report))

    unused = jnp.full(places, jnp.nan, ladder.dtype)
    losses = jnp.full((places, folds), jnp.nan, ladder.dtype)
    curve = Curve(unused, unused, unused, losses, jnp.zeros(places, bool))
    phase = jnp.int32(POLISH if rungs == 1 else WALK)
    tuned = Tuned(ladder[0], unused[0], curve, unstarted(ladder.dtype))
    first = _Search(phase, jnp.int32(0), jnp.int32(0), start, start, tuned)
    end = lax.while_loop(lambda now: now.phase != DONE, turn, first)
    return end.current, end.tuned
