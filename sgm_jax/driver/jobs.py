"""One chunk's way from the user's rows or covariances, through `select`, to results."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from sgm_jax.data.cleaning import Metadata
from sgm_jax.data.inputs import Floats, Labels, Mask
from sgm_jax.methods.problem import Layout
from sgm_jax.results.collect import collect
from sgm_jax.results.replicate import Replicate, refused
from sgm_jax.runtime import devices, programs, sizes
from sgm_jax.runtime.devices import Chunk
from sgm_jax.runtime.plan import Plan, Shape
from sgm_jax.runtime.stepwise import run_stepwise
from sgm_jax.tuning import folds
from sgm_jax.tuning.config import Config, Hyperparameters, configure, hyperparameters
from sgm_jax.tuning.folds import Preprocessing, Sample, Table
from sgm_jax.tuning.select import select
from sgm_jax.tuning.settings import Settings
from sgm_jax.tuning.stages import Selection

# From a chunk and its replicates' numbers: to their arrays on the devices; and, by their places in
# the chunk, the metadata of those that can be fitted and the reasons of those that cannot.
Read = Callable[[Chunk, Labels], tuple[Table | Sample, dict[int, Metadata], dict[int, str]]]

# Kendall's tau compares all pairs of rows, at a cost of (n p)^2.
MOST_KENDALL_CELLS = 200_000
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
    if settings.transform == "kendall" and rows * p > MOST_KENDALL_CELLS:
        raise ValueError(f'kendall takes at most {MOST_KENDALL_CELLS:,} cells; use "spearman"')
    method = settings.estimator
    obstacles = {
        f"method {settings.method}": not method.sparse,
        "a covariance as input": rows == 0,
        f"transform {settings.transform}": settings.transform in ("spearman", "kendall"),
        f"criterion {settings.criterion}": settings.rule.rows != "folds",
        "a prior": factors,
    }
    obstacle = next((name for name, applies in obstacles.items() if applies), None)
    # A column of padding has variance 1, and Kendall's tau costs the square of the cells.
    pads = settings.standardize is True and settings.transform != "kendall"
    return Shape(count, p, n, folds, rows, settings.tol, method, obstacle, pads)


def set_up(
    settings: Settings, plan: Plan, replicates: Labels, shows_dependence: Mask | None = None
) -> tuple[Config, Hyperparameters]:
    """The arguments of `select` for a chunk."""
    # The pilot's pairs are seldom enough under an offset that is not the paper's.
    grows = settings.offset is not None
    width = None if grows and not plan.working_sets else plan.width
    growth = 0 if width is None else plan.retries + grows
    least_blocks = sizes.BLOCKS_OF_A_FEW if plan.coarse else 1
    mesh = plan.mesh if plan.share_columns else None
    layout = Layout(width, plan.working_sets, None, growth, least_blocks, mesh)
    if shows_dependence is None:
        shows_dependence = np.ones(len(replicates), bool)
    hyper = hyperparameters(settings, shows_dependence, plan.p, replicates)
    hyper = hyper._replace(lam0=_padded(hyper.lam0), lam1=_padded(hyper.lam1))
    return configure(settings, layout), hyper


def _padded(grids: Floats | None) -> Floats | None:
    """A grid may end in NaN, so grids of about one length share their programs."""
    if grids is None or (length := grids.shape[1]) == 1:
        return grids
    spare = sizes.round_up(max(length, sizes.SHORTEST_GRID)) - length
    return np.pad(grids, ((0, 0), (0, spare)), constant_values=np.nan)


def rehearse_and_select(
    run: Chunk, config: Config, hyper: Hyperparameters, sample_of: Callable[[Chunk], Sample]
) -> tuple[Sample, Selection]:
    """`select`. The first time, a rehearsal starts all of its stages compiling side by side."""
    plan = run.plan
    steer = partial(run_stepwise, select) if plan.stepwise else select

    def choose(run: Chunk) -> tuple[Sample, Selection]:
        # FISTA's long sums only size its steps. The other engines compare theirs to the last digit.
        sample, own = sample_of(run), replace(run, rough_sums=config.method.quadratic)
        return sample, steer(own, config, sample, hyper)

    # A batch's pattern is sized by its pilots, which a rehearsal does not know.
    foreseen = plan.mesh is None and (plan.coarse or plan.width is None)
    if foreseen and programs.first_visit((plan, config, jax.tree.structure((run.shared, hyper)))):
        choose(replace(run, rehearsing=True))
    return choose(run)


def select_chunk(
    plan: Plan,
    replicates: Labels,
    settings: Settings,
    given: Table | Sample,
    metadata: dict[int, Metadata],
    factors: Floats | None = None,
) -> tuple[Chunk, Sample, Selection]:
    """Form a chunk's folds, and tune the replicates that have `metadata`."""
    active, shows_dependence = np.zeros((2, plan.size), bool)
    active[list(metadata)] = True
    shows_dependence[list(metadata)] = [own.shows_dependence for own in metadata.values()]
    if factors is not None:
        factors = np.pad(factors, (0, plan.p - len(factors)), constant_values=1)
    run = Chunk(plan, active, devices.place(plan, factors, shared=True))
    config, hyper = set_up(settings, plan, replicates, shows_dependence)
    return run, *rehearse_and_select(
        run, config, hyper, lambda run: _sample(run, given, settings, metadata)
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
    given, metadata, reasons = read(Chunk(plan, wanted), replicates)
    results = {place: refused(p, reason) for place, reason in reasons.items()}
    if metadata:
        run, sample, best = select_chunk(plan, replicates, settings, given, metadata, factors)
        results |= collect(settings, run, sample, best, metadata, replicates)
    return [results[place] for place in sorted(results)]


def _sample(
    run: Chunk, given: Table | Sample, settings: Settings, metadata: dict[int, Metadata]
) -> Sample:
    if isinstance(given, Sample):
        return given
    materialise, transform = run.plan.materialise, settings.transform
    missing = materialise and any(own.missing for own in metadata.values())
    standardize = bool(settings.standardize)
    how = Preprocessing(
        standardize, transform, settings.robust, missing, materialise, run.plan.training_rows
    )
    sample: Sample = run.launch(folds.from_rows, how, given)
    if not missing and transform not in ("spearman", "kendall"):
        return sample
    # Rank correlations are often a little indefinite, and that is no news.
    return make_semidefinite(run, sample, metadata, noted=transform is None)


def make_semidefinite(
    run: Chunk, sample: Sample, metadata: dict[int, Metadata], noted: bool
) -> Sample:
    """The sample, with the negative eigenvalues of the active replicates' covariances clipped."""
    if not run.active.any():
        return sample
    train = sample.folds.train
    indefinite = run.active & ~run(folds.is_semidefinite, None, train)
    if not indefinite.any():
        return sample
    clipped = run.only(indefinite)(folds.clip_eigenvalues, None, train)
    for place in np.flatnonzero(indefinite).tolist():
        notes = metadata[place].notes + (INDEFINITE,) * noted
        metadata[place] = metadata[place]._replace(notes=notes, correlation=None)
    train = replace(run, active=np.ones_like(indefinite)).where(indefinite, clipped, train)
    return sample._replace(folds=sample.folds._replace(train=train))
