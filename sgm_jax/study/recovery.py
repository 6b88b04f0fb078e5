"""The probability of recovering a graph exactly, against the number of rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from sgm_jax.checks import require_count
from sgm_jax.data.inputs import Labels, Mask
from sgm_jax.driver.jobs import set_up, shape_of
from sgm_jax.methods.weights import Weights
from sgm_jax.results.alerts import alert
from sgm_jax.runtime.batch import Batcher
from sgm_jax.runtime.devices import Chunk
from sgm_jax.runtime.plan import Compute, Plan, make_plan
from sgm_jax.solver.trees import last_of
from sgm_jax.study.curves import follow_path
from sgm_jax.study.design import cells_of, settings_for
from sgm_jax.study.draws import Draws
from sgm_jax.tuning.config import Config, Hyperparameters
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.penalty import prepare
from sgm_jax.tuning.settings import Settings
from sgm_jax.tuning.stages import Pilot, offsets, tune_pilot

# A path is left once it has this many false entries for each true one. It will not come back.
HOPELESS = 0.5


class _Attempt(NamedTuple):
    status: int
    recovered: bool
    notes: tuple[str, ...] = ()


def _recovers(
    config: Config,
    _: None,
    sample: Sample,
    hyper: Hyperparameters,
    pilot: Pilot | None,
    truth: Array,
) -> tuple[Array, Array]:
    """The worst status, and whether some penalty on a fine grid gives exactly the true signs."""
    offset = offsets(config, sample, hyper)[0][-1]
    weights = Weights(None, None if pilot is None else last_of(pilot.estimate), offset, hyper.power)
    fold = prepare(sample.whole, hyper.rescaling, hyper.ridge, sample.p)
    problem = config.method.final(fold, weights, config.layout)

    def observe(_: Array, lam: Array, estimate: Array) -> tuple[Array, Array]:
        hopeless = jnp.sum((estimate != 0) & (truth == 0)) > HOPELESS * jnp.sum(truth != 0)
        recovered = jnp.all(jnp.sign(estimate) == jnp.sign(truth))
        return recovered, recovered | hopeless

    recovered, status = follow_path(problem, config, hyper, observe, jnp.array(False))
    return jnp.maximum(status, 0 if pilot is None else pilot.choice.report.status), recovered


def _attempts(
    draws: Draws, settings: Settings, plan: Plan, replicates: Labels, wanted: Mask
) -> list[_Attempt]:
    run, (config, hyper) = Chunk(plan, wanted), set_up(settings, plan, replicates)
    sample, truth, _, _ = draws.samples(bool(settings.standardize), run, replicates)
    stage = config.of_a_stage()
    pilot = None if config.method.pilot is None else run.stage(tune_pilot, stage, sample, hyper)
    found = run(_recovers, stage, sample, hyper, pilot, truth)
    return [_Attempt(*row) for row in zip(*(part[wanted] for part in found), strict=True)]


def recovery_curve(
    model: Any,
    sizes: Sequence[int],
    p: int | None = None,
    *,
    methods: Any = None,
    replicates: int = 100,
    seed: int = 0,
    settings: Settings | None = None,
) -> pd.DataFrame:
    """For each n in `sizes`: how often some lam1 gives exactly the true graph, with its signs.

    That is the event of which the recovery theorems speak. A pilot is tuned on a validation
    sample.

    Args:
        model, p, methods, replicates, seed, settings: As for `simulate`, with one model and
            built-in methods.
        sizes: The numbers of rows.

    Returns:
        `method`, `p`, `n`, `probability` and `probability_se`.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", Theorem 2.

    >>> recovery_curve(1, [2000], p=5, replicates=2).probability.tolist()
    [1.0]
    """
    require_count("replicates", replicates)
    rows, cells = [], cells_of(model, list(sizes), p, None, seed)
    if len({cell.labels["model"] for cell in cells}) > len({cell.p for cell in cells}):
        raise ValueError("a recovery curve is of one model")
    for method, own in settings_for(methods, settings).items():
        if own.criterion != "loss" or own.transform is not None:
            raise ValueError("a recovery curve takes no criterion or transform")
        if len(own.estimator.variants) > 1:
            raise ValueError(f"{method} chooses among several paths, so it has no recovery curve")
        for draws in cells:
            shape = shape_of(own, replicates, draws.p, draws.n)._replace(uniform=True)
            compute = Compute("dense")
            job, plan = partial(_attempts, draws, own), make_plan(shape, compute)
            attempts = Batcher(job, shape, plan, compute, method).records()
            alert(attempts, single=False)
            share = np.mean([attempt.recovered for attempt in attempts])
            error = np.sqrt(share * (1 - share) / replicates)
            rows.append((method, draws.p, draws.n, share, error))
    return pd.DataFrame(rows, columns=["method", "p", "n", "probability", "probability_se"])
