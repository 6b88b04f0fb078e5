"""One chunk's way from the user's rows or covariances, through `select`, to results."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.cleaning import Metadata
from sgm_jax.data.inputs import Floats, Labels, Mask
from sgm_jax.methods.problem import Layout
from sgm_jax.results.replicate import Replicate, collect, refused
from sgm_jax.runtime import devices
from sgm_jax.runtime.devices import Chunk
from sgm_jax.runtime.plan import Plan, Shape
from sgm_jax.tuning import folds, trials
from sgm_jax.tuning.folds import Preprocessing, Sample, Table
from sgm_jax.tuning.select import select
from sgm_jax.tuning.settings import Settings
from sgm_jax.tuning.stages import Config, Hyperparameters

# From a replicate's number to its arrays, in NumPy; or a `ValueError` if it cannot be fitted.
Read = Callable[[int, Plan], tuple[Table | Sample, Metadata]]

# XLA's CPU backend uses memory that is aligned to this many bytes without copying it.
ALIGNMENT = 64
INDEFINITE = "a covariance was not positive semidefinite; its negative eigenvalues are set to 0"


def shape_of(
    settings: Settings,
    count: int,
    p: int,
    n: float,
    folds: int = 1,
    rows: int = 0,
    factors: bool = False,
) -> Shape:
    """What the runtime must know of `count` replicates, which may have penalty `factors`."""
    method = settings.estimator
    obstacles = {
        f"method {settings.method}": not method.sparse,
        "a covariance as input": rows == 0,
        f"transform {settings.transform}": settings.transform in ("spearman", "kendall"),
        f"criterion {settings.criterion}": settings.rule.rows != "folds",
        "a prior": factors,
    }
    obstacle = next((name for name, applies in obstacles.items() if applies), None)
    abilities = method.quadratic, method.gathers, method.sparse
    return Shape(count, p, n, folds, rows, settings.tol, *abilities, obstacle)


def set_up(
    settings: Settings, plan: Plan, replicates: Labels, p: int, shows_dependence: Mask | None = None
) -> tuple[Config, Hyperparameters]:
    """The arguments of `select` for a chunk."""
    mesh = plan.mesh if plan.share_columns else None
    # An offset that is not the paper's seldom keeps the estimate to the pilot's pairs.
    growth = 0 if plan.width is None else plan.retries + (settings.offset is not None)
    layout = Layout(plan.width, None, growth, mesh, plan.vectorise)
    shows_dependence = (
        np.ones(len(replicates), bool) if shows_dependence is None else shows_dependence
    )
    return trials.configure(settings, layout), trials.hyperparameters(
        settings, shows_dependence, p, replicates
    )


def fit_chunk(
    read: Read,
    settings: Settings,
    factors: Floats | None,
    p: int,
    plan: Plan,
    replicates: Labels,
    wanted: Mask,
) -> list[Replicate]:
    """Fit the wanted replicates. One that cannot be fitted is marked, and the rest go on."""
    results: dict[int, Replicate] = {}
    arrays: dict[int, Table | Sample] = {}
    metadata: dict[int, Metadata] = {}
    for place in range(wanted.sum()):
        try:
            arrays[place], metadata[place] = read(replicates[place], plan)
        except ValueError as error:
            results[place] = refused(p, str(error))
    if metadata:
        active, shows_dependence = np.zeros((2, plan.size), bool)
        active[list(metadata)], shows_dependence[list(metadata)] = (
            True,
            [own.shows_dependence for own in metadata.values()],
        )
        stacked = jax.tree.map(lambda *each: _stack(plan, active, each), *arrays.values())
        arrays.clear()
        sample = _sample(Chunk(plan, active), devices.place(plan, stacked), settings, metadata)
        run = Chunk(plan, active, devices.place(plan, factors, shared=True))
        config, hyper = set_up(settings, plan, replicates, p, shows_dependence)
        best = select(run, config, sample, hyper)
        results |= collect(settings, sample, best, metadata, replicates)
    return [results[place] for place in sorted(results)]


def _sample(
    run: Chunk, given: Table | Sample, settings: Settings, metadata: dict[int, Metadata]
) -> Sample:
    """The chunk's covariances, made positive semidefinite where they may not be."""
    sample, plan = given, run.plan
    if isinstance(sample, Table):
        missing = plan.materialise and any(own.missing for own in metadata.values())
        how = Preprocessing(
            bool(settings.standardize),
            settings.transform,
            settings.robust,
            missing,
            plan.materialise,
        )
        sample = devices.launch(plan, folds.from_rows, how, None, run.active, sample)
        if not missing and settings.transform not in ("spearman", "kendall"):
            return sample
    train = sample.folds.train
    indefinite = run.active & ~run(folds.is_semidefinite, None, train)
    if indefinite.any():
        clipped = replace(run, active=indefinite)(folds.clip_eigenvalues, None, train)
        train = run.where(indefinite, clipped, train)
    # Rank correlations are often a little indefinite, and that is no news.
    for place in np.flatnonzero(indefinite & (settings.transform is None)).tolist():
        metadata[place] = metadata[place]._replace(notes=(*metadata[place].notes, INDEFINITE))
    return sample._replace(folds=sample.folds._replace(train=train))


def _stack(plan: Plan, active: Mask, arrays: tuple[NDArray[Any], ...]) -> NDArray[Any]:
    """A chunk of the active replicates' arrays, padded with zeros."""
    shape = plan.size, *map(max, zip(*(np.shape(array) for array in arrays), strict=True))
    dtype = np.dtype(plan.dtype if arrays[0].dtype.kind == "f" else arrays[0].dtype)
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    chunk = memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
    for place, array in zip(np.flatnonzero(active), arrays, strict=True):
        corner: Any = (place, *map(slice, array.shape))
        chunk[corner] = array
    if not plan.sequential:
        # Under `vmap` an idle replicate is solved too, so it must be harmless.
        chunk[~active] = chunk[active.argmax()]
    return chunk
