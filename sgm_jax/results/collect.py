"""From a chunk's selection on the devices to its `Replicate`s, a field at a time."""

from itertools import pairwise
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.cleaning import Metadata
from sgm_jax.data.inputs import Labels
from sgm_jax.results.replicate import BLOCKED, EMPTY, Replicate, Triplets
from sgm_jax.runtime import devices, host
from sgm_jax.runtime.devices import Chunk
from sgm_jax.solver.columns import Columns, entries
from sgm_jax.tuning.criteria import Curve
from sgm_jax.tuning.folds import Sample
from sgm_jax.tuning.settings import Penalties, Settings
from sgm_jax.tuning.stages import Selection


def _triplets(matrices: Any, p: int, symmetric: bool, threads: int) -> list[Triplets]:
    """Each matrix's nonzero entries, without those of its padding."""
    values: Any = entries(matrices)
    count, height, width = values.shape

    def of_some(numbers: Labels) -> list[Triplets]:
        some = slice(numbers[0], numbers[-1] + 1)
        place = np.flatnonzero(values[some] != 0)
        line = place // width
        owner, row = line // height, place - line * width
        if isinstance(matrices, Columns):
            row = np.ravel(matrices.index[some])[place]
        column = line - owner * height
        parts = owner, row.astype(np.int32), column.astype(np.int32), values[some].ravel()[place]
        keep = np.flatnonzero((column < p) & (row <= column if symmetric else True))
        owner, row, column, value = parts = tuple(part[keep] for part in parts)
        if symmetric:
            # One triangle, mirrored: fused arithmetic may round mirrored entries differently.
            off, mirror = np.flatnonzero(row < column), (owner, column, row, value)
            both = [np.append(one, two[off]) for one, two in zip(parts, mirror, strict=True)]
            order = np.argsort(both[0], kind="stable")
            owner, row, column, value = (part[order] for part in both)
        ends = np.searchsorted(owner, np.arange(len(numbers) + 1)).tolist()
        return [Triplets(row[a:b], column[a:b], value[a:b]) for a, b in pairwise(ends)]

    parts = host.on_cores(of_some, host.shares(range(count), height * width, threads))
    return [triplets for part in parts for triplets in part]


def _decimals(values: NDArray[Any]) -> list[float]:
    """The shortest decimals that round to these, so that a float32 0.05 comes back as 0.05."""
    return [float(text) for text in values.astype(str).tolist()]


def _tried(
    choice: Any, given: Penalties, numbers: Labels, folds: list[int]
) -> tuple[list[float], list[Any]]:
    """The chosen penalties, and the curves' points from the largest penalty down.

    Penalties that the user gave come back as they were given, not rounded to float32.
    """
    each = np.arange(len(numbers))
    order = np.argsort(-choice.curve.lam, axis=1, kind="stable")
    lams, *scores, losses, converged = (part[each[:, None], order] for part in choice.curve)
    lengths, chosen = np.count_nonzero(~np.isnan(lams), axis=1).tolist(), _decimals(choice.lam)
    if given is not None:
        grids = np.atleast_2d(given)
        lams = np.sort(grids[numbers % len(grids)])[:, ::-1]
        chosen = lams[each, np.abs(lams - choice.lam[:, None]).argmin(axis=1)].tolist()
    return chosen, [
        Curve(lams[i, :k], scores[0][i, :k], scores[1][i, :k], losses[i, :k, :f], converged[i, :k])
        for i, (k, f) in enumerate(zip(lengths, folds, strict=True))
    ]


def _blocked(curve: Any) -> bool:
    """Whether the score was still falling where the estimates turned indefinite."""
    if len(curve.lam) < 2 or curve.score[-1] != np.inf:
        return False
    return bool(np.isinf(curve.score[curve.score.argmin() + 1 :]).all())


def _last_fold(_: None, factors: Any, matrices: jax.Array) -> jax.Array:
    return matrices[-1]


def _correlations(run: Chunk, sample: Sample, metadata: dict[int, Metadata]) -> Any:
    """The matrices that were fitted, by their places, if they were formed."""
    if not run.plan.materialise:
        return None
    if all(own.correlation is not None for own in metadata.values()):
        return {place: own.correlation for place, own in metadata.items()}
    matrices = sample.folds.train.matrix
    if run.plan.shares_memory:
        return np.asarray(matrices)[:, -1].copy()
    return devices.fetch(run.launch(_last_fold, None, matrices))


def collect(
    settings: Settings,
    run: Chunk,
    sample: Sample,
    selection: Selection,
    metadata: dict[int, Metadata],
    numbers: Labels,
) -> dict[int, Replicate]:
    """Fetch the results of the replicates that have `metadata`, by their place in the chunk."""
    wanted = selection, sample.scale, sample.folds.effective_n, sample.folds.share
    best, scales, effective_n, shares = devices.fetch(wanted)
    hyper, last, pilot, threads = best.hyper, best.choice, best.pilot, run.plan.helpers
    p = len(next(iter(metadata.values())).scale)
    if settings.rule.rows == "folds" and not shares.any():
        # No rows were held out, so there is no loss.
        nothing = np.full_like(last.curve.score, np.nan)
        curve = last.curve._replace(score=nothing, error=nothing)
        last = last._replace(score=nothing[:, 0], curve=curve)
    scored = np.max((shares > 0) * np.arange(1, shares.shape[1] + 1), axis=1).tolist()
    given_ridge = settings.ridge is not None
    fields = {
        "status": best.status.tolist(),
        "estimate": _triplets(best.precision, p, True, threads),
        "effective_n": _decimals(effective_n[:, -1]),
        "ridge": [settings.ridge] * len(numbers) if given_ridge else _decimals(hyper.ridge),
        "score": last.score.tolist(),
        "steps": last.report.steps.tolist(),
        "residual": last.report.residual.tolist(),
        **{
            name: getattr(best, name).tolist() for name in ("definite", "repaired", "floor", "lift")
        },
    }
    fields["lam1"], fields["curve1"] = _tried(last, settings.lam1, numbers, scored)
    if best.stretch is not None:
        fields["stretch"] = best.stretch[:, :p]
    if pilot is not None:
        first = pilot.choice
        fields["lam0"], fields["curve0"] = _tried(first, settings.lam0, numbers, scored)
        fields |= {
            "pilot": _triplets(pilot.estimate, p, False, threads),
            "pilot_ridge": _decimals(pilot.ridge),
            "power": _decimals(hyper.power),
            "offset": best.offset.tolist(),
            "steps": (last.report.steps + first.report.steps).tolist(),
            "residual": np.maximum(last.report.residual, first.report.residual).tolist(),
        }

    correlations, rescaling = _correlations(run, sample, metadata), hyper.rescaling[:, :p]
    rescaled, tunes, results = np.any(rescaling != 1, axis=1).tolist(), settings.tunes, {}
    for place, own in metadata.items():
        found = {name: values[place] for name, values in fields.items()}
        if correlations is not None:
            found["correlation"] = correlations[place][:p, :p]
        if rescaled[place]:
            found["deviations"] = best.deviations[place, :p]
            if correlations is not None:
                found["correlation"] = found["correlation"] * np.outer(*[rescaling[place]] * 2)
        only_diagonal = len(found["estimate"].row) <= p
        empty = tunes and p > 1 and only_diagonal
        results[place] = Replicate(
            own.location,
            own.scale * scales[place, :p] / rescaling[place],
            own.notes + (BLOCKED,) * _blocked(found["curve1"]) + (EMPTY,) * empty,
            n=own.n,
            missing=own.missing,
            covariates=own.covariates,
            **found,
        )
    return results
