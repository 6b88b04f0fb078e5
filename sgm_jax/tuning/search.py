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
from sgm_jax.tuning.criteria import Curve, choose, has_turned
from sgm_jax.tuning.ladder import LATTICE, snap

WALK, REFINE, POLISH, DONE = range(4)
MOST_REFINEMENTS = 4
# A rise of this share of the loss, from the best rung to the next, is a cliff.
CLIFF = 0.05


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


def _between(curve: Curve, place: Array, first: Array) -> Array:
    """A penalty worth trying between the best so far and its neighbours, or NaN.

    The first is the least point of the parabola through the three. When p > n the loss falls
    steadily and then rises like a cliff, which a parabola misreads: then halve the way to it.
    """
    octaves = jnp.log2(curve.lam / curve.lam[place])
    sides = jnp.stack([octaves, -octaves])
    # A compiled x / x need not be exactly 1.
    distance = jnp.where(sides > 0.5 / LATTICE, sides, jnp.inf)
    up, down = jnp.min(distance, axis=1)
    above, below = curve.score[jnp.argmin(distance, axis=1)] - curve.score[place]
    vertex = (below * up**2 - above * down**2) / (2 * (above * down + below * up))
    vertex = jnp.where(first, snap(vertex), 0)
    cliff = (below > CLIFF * jnp.abs(curve.score[place])) & ~(vertex < 0) & jnp.isfinite(up + down)
    halfway = jnp.where(down > 1.5 / LATTICE, -snap(down / 2), 0)
    move = jnp.where(cliff, halfway, vertex)
    return jnp.where(move != 0, curve.lam[place] * jnp.exp2(move), jnp.nan)


def search(
    solve: Callable[[Any, Array, Array], tuple[Any, Report]],
    score: Callable[[Any], tuple[Array, Array, Array]],
    start: Any,
    ladder: Array,
    guide: Array,
    folds: int,
    criterion: str,
    exhaustive: bool,
) -> tuple[Any, Tuned]:
    """Choose a penalty, and return the solver's state at it.

    Args:
        solve: From a state, a penalty and whether this is the last solve, to a state and a report.
        score: From a state to its score, that score's standard error, and each fold's loss.
        ladder: Falling penalties, which may end in NaN.
        guide: About the penalty at which noise starts to make edges.
        exhaustive: Score every rung and nothing else.
    """
    rungs = len(ladder)
    places = rungs + MOST_REFINEMENTS
    ladder = jnp.pad(ladder, (0, MOST_REFINEMENTS), constant_values=jnp.nan)

    def turn(now: _Search) -> _Search:
        phase, place, lam = now.phase, now.place, now.tuned.lam
        state, report = solve(now.current, lam, phase == POLISH)
        value, error, losses = score(state)
        value = jnp.where(report.status < Status.DIVERGED.value, value, jnp.inf)
        point = Curve(lam, value, error, losses, report.status <= Status.ROUNDING.value)
        curve = jax.tree.map(lambda seen, new: seen.at[place].set(new), now.tuned.curve, point)
        chosen = choose(criterion, curve)
        best = either(chosen == place, state, now.best)

        # A rung that outgrew its working set matters only if it might have been chosen.
        narrow = (report.status == Status.TOO_NARROW.value) & ((chosen == place) | exhaustive)
        walk = (phase == WALK) & ~jnp.isnan(ladder[place + 1])
        vertex = jnp.full_like(lam, jnp.nan)
        if not exhaustive:
            walk &= ~has_turned(criterion, curve, place, guide)
            walk &= report.status != Status.TOO_NARROW.value
            if criterion in ("loss", "ebic"):
                vertex = _between(curve, chosen, phase == WALK)
        refine = jnp.isfinite(vertex) & (place + 1 < places)
        done = (phase == POLISH) | narrow
        phase = jnp.select([done, walk, refine], [DONE, WALK, REFINE], POLISH).astype(jnp.int32)
        lam = jnp.select([done, walk, refine], [lam, ladder[place + 1], vertex], curve.lam[chosen])
        place = jnp.where(walk | refine, place + 1, chosen.astype(jnp.int32))
        report = report._replace(steps=now.tuned.report.steps + report.steps)
        current = either(walk | done, state, best)
        return _Search(phase, place, current, best, Tuned(lam, value, curve, report))

    unused = jnp.full(places, jnp.nan, ladder.dtype)
    losses = jnp.full((places, folds), jnp.nan, ladder.dtype)
    curve = Curve(unused, unused, unused, losses, jnp.zeros(places, bool))
    phase = jnp.int32(POLISH if rungs == 1 else WALK)
    tuned = Tuned(ladder[0], unused[0], curve, unstarted(ladder.dtype))
    first = _Search(phase, jnp.int32(0), start, start, tuned)
    end = lax.while_loop(lambda now: now.phase != DONE, turn, first)
    return end.current, end.tuned
