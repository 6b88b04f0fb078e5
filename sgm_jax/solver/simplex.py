"""The dual simplex method for  min |theta|_1  subject to  |cov @ theta - target|_inf <= lam.

Many targets share one cov. They are queued by the width that they need, and pivot in tiles.
`tableau.py` has the pivots.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sgm_jax.solver import loops
from sgm_jax.solver.penalty import violation
from sgm_jax.solver.products import FEWEST_ROWS, matmul
from sgm_jax.solver.schedule import LANES
from sgm_jax.solver.solution import Report, Status, largest, set_status
from sgm_jax.solver.tableau import (
    RUNNING,
    Tableau,
    dual_pivot,
    factorise,
    primal_pivot,
    refine,
    support,
)

# Problems that pivot together: they share each pass over cov, and wait for the slowest.
TILE = FEWEST_ROWS
NARROWEST = 48  # Below this width a pivot costs little less, and each width has to be compiled.
REFRESH = 256  # The most pivots between fresh inverses, which discard the updates' rounding.


class Vertex(NamedTuple):
    """Where a solve ended, and the next starts. Each field has a leading axis of problems."""

    theta: Array  # (p,)
    sign: Array  # (2p,)


def origin(targets: Array) -> Vertex:
    """The vertex theta = 0, y = 0."""
    return Vertex(jnp.zeros_like(targets), jnp.tile(jnp.zeros_like(targets), 2))


def _widths(widest: int) -> list[int]:
    """They about double, in whole vectors."""
    half = LANES * -(-widest // (2 * LANES))
    return [*_widths(half), widest] if NARROWEST <= half < widest else [widest]


def dual_simplex(
    cov: Array, targets: Array, lam: Array, start: Vertex, tol: Array, max_steps: int, width: int
) -> tuple[Vertex, Report]:
    """Solve for each row of `targets`, with at most `max_steps` pivots and `width` nonzeros each.

    A pivot costs the square of the width, so every problem goes as far as it can at one width
    before the width doubles. The report has one entry for each problem.
    """
    count, p = targets.shape
    # At unit scale theta and the slack are comparable, and one tolerance serves both.
    scale = jnp.maximum(largest(jnp.abs(cov)), jnp.finfo(cov.dtype).tiny)
    descend = partial(_descend, cov / scale, lam, tol, max_steps)

    def advance(width: int, state: tuple[Vertex, Report, Array]) -> tuple[Vertex, Report, Array]:
        vertex, report, pending = state
        tile = support(pending, min(TILE, count))
        # A short tile is filled with copies of its first problem, whose results are dropped.
        source = jnp.where(tile < count, tile, tile[0])
        # While others queue, a tile that is half idle is worth refilling.
        quorum = jnp.where(jnp.count_nonzero(pending) > TILE, TILE // 2, 1)
        given = jax.tree.map(lambda x: x[source], (targets, vertex, report))
        vertex, report = descend(width, quorum, *given)
        pending = (report.status == RUNNING) & (report.steps < max_steps)
        result = (vertex, report, pending)
        return jax.tree.map(lambda old, new: old.at[tile].set(new, mode="drop"), state, result)

    valid = jnp.isfinite(scale) & jnp.isfinite(lam) & (lam >= 0)
    status = jnp.where(valid, Status.TOO_NARROW.value, Status.INVALID.value)
    steps = jnp.zeros(count, jnp.int32)
    report = Report(jnp.full_like(steps, status), steps, jnp.full(count, jnp.inf, cov.dtype))
    vertex = start._replace(theta=start.theta * scale)
    for stage in _widths(min(width, p)):
        fits = jnp.count_nonzero(vertex.sign[:, :p], axis=1) <= stage
        pending = fits & (report.status == Status.TOO_NARROW.value)
        vertex, report, _ = loops.while_loop(
            lambda state: state[2].any(), partial(advance, stage), (vertex, report, pending)
        )
    return vertex._replace(theta=vertex.theta / scale), report


def _descend(
    cov: Array,
    lam: Array,
    tol: Array,
    max_steps: int,
    width: int,
    quorum: Array,
    targets: Array,
    start: Vertex,
    before: Report,
) -> tuple[Vertex, Report]:
    """Take a tile from fresh inverses through `REFRESH` pivots, or until under `quorum` run."""
    limit = jnp.minimum(before.steps + REFRESH, max_steps)
    tableau = loops.while_loop(
        lambda now: jnp.count_nonzero((now.status == RUNNING) & (now.steps < limit)) >= quorum,
        lambda now: jax.vmap(partial(dual_pivot, cov, lam, tol))(now, before.steps, limit),
        jax.vmap(partial(factorise, width), (None, None, 0, 0, 0))(
            cov, lam, targets, start.sign, before.steps
        ),
    )
    return jax.vmap(partial(_conclude, cov, lam, tol, max_steps))(targets, tableau, before)


def _conclude(
    cov: Array,
    lam: Array,
    tol: Array,
    max_steps: int,
    target: Array,
    tableau: Tableau,
    before: Report,
) -> tuple[Vertex, Report]:
    """Check the optimality conditions against cov itself, and decide whether to go on."""
    p = len(cov)
    tableau = refine(cov, lam, target, tableau)
    pair = jnp.stack([tableau.primal[:p], tableau.dual[p:]])
    # A degenerate vertex has basic zeros, which rounding turns into specks of either sign.
    speck = jnp.finfo(cov.dtype).eps * jnp.abs(pair).max(axis=1, keepdims=True)
    theta, y = pair = jnp.where(tableau.sign.reshape(2, p) * pair <= speck, 0, pair)
    fitted, subgradient = matmul(pair, cov)
    primal = largest(violation(y, fitted - target, lam))
    dual = largest(violation(theta, -subgradient, jnp.ones_like(lam)))
    report = set_status(jnp.maximum(primal, dual), tol, tableau.steps)

    # Repairs go on only while they help, so they cannot cycle on noise.
    repaired, overflows = primal_pivot(cov, lam, tableau)
    repair = (primal <= tol) & (dual > tol) & (dual < before.residual) & (tableau.steps < max_steps)
    status = jnp.where(repair & overflows, Status.TOO_NARROW.value, tableau.status)
    repair &= ~overflows
    steps = tableau.steps + repair.astype(jnp.int32)
    # Any other obstacle is believed only if a fresh inverse meets it before a pivot is made.
    stuck = (steps == before.steps) | (status == Status.TOO_NARROW.value)
    status = jnp.where(stuck & (report.residual > tol), status, report.status)
    vertex = Vertex(theta, jnp.where(repair, repaired, tableau.sign))
    return vertex, Report(status, steps, report.residual)
