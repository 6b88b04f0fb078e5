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
from sgm_jax.tuning.criteria import Curve, choose, has_turned
from sgm_jax.tuning.ladder import snap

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
    current: Any
    best: Any
    tuned: Tuned


def _vertex(curve: Curve, place: Array) -> Array:
    """The least point of the parabola through a rung and its neighbours, or NaN if it is the rung."""
    around = jnp.maximum(place + jnp.array([-1, 1], place.dtype), 0)
    up, down = jnp.log2(curve.lam[around] / curve.lam[place])
    above, below = curve.score[around] - curve.score[place]
    octaves = snap((above * down**2 - below * up**2) / (2 * (above * down - below * up)))
    return jnp.where(octaves != 0, curve.lam[place] * jnp.exp2(octaves), jnp.nan)


def search(
    solve: Callable[[Any, Array, Array], tuple[Any, Report]],
    score: Callable[[Any], tuple[Array, Array]],
    start: Any,
    ladder: Array,
    criterion: str,
    exhaustive: bool,
) -> tuple[Any, Tuned]:
    """Choose a penalty, and return the solver's state at it.

    Args:
        solve: From a state, a penalty and whether this is the last solve, to a state and a report.
        score: From a state to its score and that score's standard error.
        ladder: Falling penalties, which may end in NaN.
        exhaustive: Score every rung and nothing else.
    """
    rungs = len(ladder)
    ladder = jnp.append(ladder, jnp.nan)

    def keep(condition: Array, new: Any, old: Any) -> Any:
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)

    def turn(now: _Search) -> _Search:
        phase, place, lam = now.phase, now.place, now.tuned.lam
        state, report = solve(now.current, lam, phase == POLISH)
        value, error = score(state)
        value = jnp.where(report.status < Status.DIVERGED.value, value, jnp.inf)
        point = Curve(lam, value, error, report.status <= Status.ROUNDING.value)
        curve = jax.tree.map(lambda seen, new: seen.at[place].set(new), now.tuned.curve, point)
        chosen = choose(criterion, curve)
        best = keep(chosen == place, state, now.best)

        narrow = report.status == Status.TOO_NARROW.value
        walk = (phase == WALK) & ~jnp.isnan(ladder[place + 1])
        vertex = jnp.full_like(lam, jnp.nan)
        if not exhaustive:
            walk &= ~has_turned(criterion, curve, place)
            if criterion in ("loss", "ebic"):
                vertex = _vertex(curve, chosen)
        refine = (phase == WALK) & jnp.isfinite(vertex)
        done = (phase == POLISH) | narrow
        phase = jnp.select([done, walk, refine], [DONE, WALK, REFINE], POLISH).astype(jnp.int32)
        lam = jnp.select([done, walk, refine], [lam, ladder[place + 1], vertex], curve.lam[chosen])
        place = jnp.where(walk | refine, place + 1, chosen.astype(jnp.int32))
        report = report._replace(steps=now.tuned.report.steps + report.steps)
        current = keep(walk | done, state, best)
        return _Search(phase, place, current, best, Tuned(lam, value, curve, report))

    unused = jnp.full(rungs + 1, jnp.nan, ladder.dtype)
    curve = Curve(unused, unused, unused, jnp.zeros(rungs + 1, bool))
    phase = jnp.int32(POLISH if rungs == 1 else WALK)
    tuned = Tuned(ladder[0], unused[0], curve, unstarted(ladder.dtype))
    first = _Search(phase, jnp.int32(0), start, start, tuned)
    end = lax.while_loop(lambda now: now.phase != DONE, turn, first)
    return end.current, end.tuned
