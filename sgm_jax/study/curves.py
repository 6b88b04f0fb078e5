"""ROC and precision-recall curves, from the order in which edges enter a method's path."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sgm_jax.data.inputs import Floats
from sgm_jax.methods.problem import Problem
from sgm_jax.solver.columns import densify
from sgm_jax.solver.solution import Status
from sgm_jax.tuning import grids
from sgm_jax.tuning.config import Config, Hyperparameters
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.penalty import prepare
from sgm_jax.tuning.stages import Selection

# Asking for either area gives both curves too.
AREAS = ("roc_auc", "average_precision")
# Where the replicates' curves are averaged. In a sparse graph the low false positive rates matter.
GRIDS = {"roc": np.linspace(0, 1, 101) ** 3, "precision-recall": np.linspace(0, 1, 101)}
# A path ends at this false positive rate. The graphs beyond are dear, and of no use to anyone.
DENSEST = 0.25


def follow_path[Seen](
    problem: Problem,
    config: Config,
    hyper: Hyperparameters,
    observe: Callable[[Seen, Array, Array], tuple[Seen, Array]],
    seen: Seen,
) -> tuple[Seen, Array]:
    """Go down a fine grid. Returns what was seen, and the worst status.

    Args:
        observe: From what was seen, a penalty and its estimate, to what is seen now and whether
            that is enough. The path also ends where the objective has no minimum.
    """
    lams = jnp.append(grids.even(problem.lambda_max(), hyper.power, 1 / grids.LATTICE), jnp.nan)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        place, state, seen, status, _ = carry
        state, report = problem.solve(state, lams[place], hyper.tol, config.max_steps)
        exists = report.status < Status.DIVERGED.value
        estimate = jnp.where(exists, densify(problem.estimate(state)), 0)
        seen, enough = observe(seen, lams[place], estimate)
        status = jnp.maximum(status, jnp.where(exists, report.status, 0))
        return place + 1, state, seen, status, enough | ~exists | jnp.isnan(lams[place + 1])

    start: tuple[Any, ...] = (0, problem.start(), seen, jnp.int32(0), False)
    return lax.while_loop(lambda carry: ~carry[4], step, start)[2:4]


def entry_penalties(
    config: Config, _: None, sample: Sample, best: Selection, truth: Array
) -> tuple[Array, Array]:
    """The largest lam1 at which each pair is an edge, after the tuned pilot; and the status."""
    hyper, true = best.hyper, truth != 0
    weights = best.weights(None)
    fold = prepare(sample.whole, hyper.rescaling, hyper.ridge, sample.p)

    def observe(entry: Array, lam: Array, estimate: Array) -> tuple[Array, Array]:
        entry = jnp.maximum(entry, jnp.where(estimate != 0, lam, 0))
        dense = jnp.sum((entry > 0) & ~true) > DENSEST * jnp.sum(~true)
        return entry, dense | jnp.all((entry > 0) | ~true)

    problem = config.method.final(fold, weights, config.layout)
    entry, status = follow_path(problem, config, hyper, observe, jnp.zeros_like(truth))
    # Rounding in the last digits of a dense solve does not change the order of its edges.
    return entry, jnp.where(status == Status.ROUNDING.value, 0, status)


def strengths(estimate: Floats) -> Floats:
    """The order of a method that has no path: the sizes of its partial correlations."""
    roots = np.sqrt(np.abs(np.diagonal(estimate)))
    roots = np.where(roots > 0, roots, 1)
    return np.abs(estimate / np.outer(roots, roots))


def areas_and_curves(scores: Floats, truth: Floats) -> tuple[dict[str, float], Floats]:
    """The `AREAS`, and the curves at their `GRIDS`, end to end. A higher score enters sooner."""
    pairs = np.triu_indices(len(truth), 1)
    scores, true = np.maximum(scores, scores.T)[pairs], truth[pairs] != 0
    if true.all() or not true.any():
        return dict.fromkeys(AREAS, np.nan), np.full(sum(map(len, GRIDS.values())), np.nan)
    # Pairs of one score enter together.
    level = np.unique(-scores, return_inverse=True)[1]
    hits, alarms = (np.cumsum(np.bincount(level, kind)) for kind in (true, ~true))
    tpr, fpr = (np.append(0, count / count[-1]) for count in (hits, alarms))
    precision = hits / (hits + alarms)
    areas = float(np.trapezoid(tpr, fpr)), float(np.diff(tpr) @ precision)
    roc = np.interp(GRIDS["roc"], fpr, tpr)
    reached = np.searchsorted(tpr[1:], GRIDS["precision-recall"])
    return dict(zip(AREAS, areas, strict=True)), np.append(roc, precision[reached])
