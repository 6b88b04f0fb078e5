"""The probability of recovering a graph exactly, against the number of rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from sgm_jax.driver import devices
from sgm_jax.driver.alerts import alert
from sgm_jax.driver.batch import Batcher, Members
from sgm_jax.driver.chunk import Mask
from sgm_jax.driver.plan import Plan, Shape
from sgm_jax.driver.settings import Compute, Settings, require_count
from sgm_jax.solver.columns import densify
from sgm_jax.study.draws import Draws, Model
from sgm_jax.study.simulation import settings_for
from sgm_jax.tuning import ladder
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.stages import Knobs, Pilot, Spec, final_paths, last_fold

# A path is left once it has this many false entries for each true one. It will not come back.
HOPELESS = 0.5


class _Attempt(NamedTuple):
    status: int
    recovered: bool
    notes: tuple[str, ...] = ()


def _recovers(
    spec: Spec, _: None, sample: Sample, knobs: Knobs, pilot: Pilot | None, truth: Array
) -> tuple[Array, Array]:
    """Whether some penalty on a fine ladder gives exactly the true signs, and the worst status."""
    path = last_fold(final_paths(spec, None, sample, knobs, pilot))
    rungs = jnp.append(ladder.even_ladder(path.top(), knobs.power, 1 / ladder.LATTICE), jnp.nan)

    def step(walk: tuple[Any, ...]) -> tuple[Any, ...]:
        rung, state, status, _, _ = walk
        state, report = path.solve(state, rungs[rung], knobs.tol, spec.max_steps)
        signs = jnp.sign(densify(path.estimate(state)))
        hopeless = jnp.sum((signs != 0) & (truth == 0)) > HOPELESS * jnp.sum(truth != 0)
        recovered = jnp.all(signs == jnp.sign(truth))
        ended = recovered | hopeless | jnp.isnan(rungs[rung + 1])
        return rung + 1, state, jnp.maximum(status, report.status), recovered, ended

    status = jnp.int32(0) if pilot is None else pilot.tuned.report.status
    start: tuple[Any, ...] = (0, path.start(), status, False, False)
    return lax.while_loop(lambda walk: ~walk[4], step, start)[2:4]


def _attempts(
    draws: Draws, settings: Settings, plan: Plan, members: Members, wanted: Mask
) -> list[_Attempt]:
    chunk, truth = draws.chunk(settings, plan, members, wanted)
    knobs = chunk.knobs(chunk.first_ridge, power=settings.power or 1.0)
    pilot = chunk.pilot(knobs, wanted)
    found = chunk.launch(_recovers, None, wanted, knobs, pilot, truth)
    return [
        _Attempt(*row) for row in zip(*(part[wanted] for part in devices.fetch(found)), strict=True)
    ]


def recovery_curve(
    model: Model,
    sizes: Sequence[int],
    p: int | None = None,
    *,
    methods: str | Sequence[str] | None = None,
    replicates: int = 100,
    seed: int = 0,
    settings: Settings | None = None,
) -> pd.DataFrame:
    """For each n in `sizes`: how often some lam1 gives exactly the true graph, with its signs.

    That is the event of which the recovery theorems speak. A pilot is tuned on a validation
    sample. The other arguments are those of `simulate`.

    Returns:
        `method`, `p`, `n`, `probability` and `probability_se`.
    """
    require_count("replicates", replicates)
    rows = []
    for method, own in settings_for(methods, settings).items():
        if len(own.estimator.variants) > 1:
            raise ValueError(f"{method} chooses among several paths, so it has no recovery curve")
        for n in sizes:
            draws = Draws.of(model, n, p, seed)
            shape = Shape(replicates, draws.p, n, folds=1)
            attempts = Batcher(
                partial(_attempts, draws, own), shape, own, Compute("dense")
            ).records()
            alert(attempts, single=False)
            share = np.mean([attempt.recovered for attempt in attempts])
            rows.append((method, draws.p, n, share, np.sqrt(share * (1 - share) / replicates)))
    return pd.DataFrame(rows, columns=["method", "p", "n", "probability", "probability_se"])
