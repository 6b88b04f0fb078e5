"""`fit` and `fit_covariance`: tuned estimates from tables or covariances.

They check the call, and hand each chunk of replicates to `jobs.fit_chunk`. The estimator itself is
`tuning.select.select`.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from sgm_jax.data import covariates as designs
from sgm_jax.data.cleaning import Metadata
from sgm_jax.data.inputs import Batch, as_batch, as_companion, as_weights, for_each
from sgm_jax.data.penalty_factors import combine_factors
from sgm_jax.driver import covariances, rows, shared
from sgm_jax.driver.jobs import Read, fit_chunk, shape_of
from sgm_jax.results.alerts import alert
from sgm_jax.results.fit import Fit
from sgm_jax.results.replicate import EMPTY, Replicate
from sgm_jax.runtime.batch import Batcher
from sgm_jax.runtime.plan import Compute, Plan, Shape, make_plan
from sgm_jax.tuning.folds import Table
from sgm_jax.tuning.settings import Settings, settings_of, takes_settings

# Five is the usual compromise between the bias of few folds and the cost of many.
FOLDS = 5


@takes_settings
def fit(
    data: Any,
    settings: Settings | None = None,
    *,
    validation: Any = None,
    covariates: Any = None,
    validation_covariates: Any = None,
    sample_weight: Any = None,
    folds: Any = FOLDS,
    groups: Any = None,
    forbidden: Any = None,
    required: Any = None,
    penalty_factors: Any = None,
    shared_penalty: bool = False,
    compute: Compute | None = None,
    **options: Any,
) -> Fit:
    """Estimate a sparse precision matrix, or one for each replicate, and tune its penalties.

    Args:
        data: (n, p) or a data frame; or a batch, as (replicates, n, p) or as a list of tables
            whose numbers of rows may differ. NaN is a missing cell.
        settings: The options from `method` on as one value, such as `Fit.tuned_settings()`.
        validation: Rows to tune on, for each replicate or for all. Without them, tuning is by
            cross-validation.
        covariates: A vector or a table with one row for each of the data's, of numbers or of
            classes, which is regressed out inside each fold. This and the next three may be given
            for each replicate or for all.
        validation_covariates: The same for `validation`, which has its own regression.
        sample_weight: A weight for each row. A whole number acts as that many copies, which stay
            in one fold. Positive weights that average less than 1 are scaled to average 1.
        groups: A label for each row. Rows of one label stay in one fold.
        folds: A number of contiguous folds, a list of (training, held-out) row positions, or a
            scikit-learn splitter.
        forbidden, required: Edges, as pairs of names or positions, or as a boolean matrix.
        penalty_factors: (p, p) Multiplies each pair's penalty, in both stages.
        shared_penalty: Fit a whole batch at the medians of the penalties that its replicates
            choose, so that the graphs of subjects or of windows can be compared.
        compute: Devices, chunks, precision and progress.
        **options

    Returns:
        The estimate in the data's units, with what was chosen and how the solves ended.

    Raises:
        ValueError: For bad arguments or a bad table. In a batch, a bad table is marked instead.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", Remark 2.

    >>> rows = np.random.default_rng(0).standard_normal((500, 3)).cumsum(axis=1)
    >>> fit(rows).edges()[["source", "target"]].to_numpy().tolist()
    [[1, 2], [0, 1]]
    """
    settings, batch = settings_of(settings, options), as_batch("data", data)
    samples = [batch.replicates]
    folds = list(folds) if isinstance(folds, Iterator) else FOLDS if folds is None else folds
    if validation is not None:
        _require_loss(settings)
        if not (isinstance(folds, int) and folds == FOLDS):
            raise ValueError("validation rows replace the folds; drop folds")
        samples, folds = [*samples, as_companion("validation", validation, batch).replicates], None
    if groups is not None:
        rows.check_groups(settings, folds)
    if (validation_covariates is not None) != (validation is not None and covariates is not None):
        raise ValueError("validation_covariates go with both validation and covariates")

    along_rows = partial(for_each, single=batch.single, tables=batch.replicates)
    weights_of = along_rows("sample_weight", sample_weight, as_weights)
    groups_of = along_rows("groups", groups, lambda _, labels, n: labels)
    covariates_of = [
        along_rows("covariates", covariates, designs.read),
        along_rows(
            "validation_covariates", validation_covariates, designs.read, tables=samples[-1]
        ),
    ]
    lengths = np.sum([[len(table) for table in tables] for tables in samples], axis=0)
    longest, knowledge = int(lengths.argmax()), (forbidden, required, penalty_factors)
    splits = rows.split(batch.replicates[longest], None, settings, folds, groups_of(longest))
    n, factors = max(map(len, batch.replicates)), any(given is not None for given in knowledge)
    shape = shape_of(settings, len(lengths), batch.p, n, len(splits), int(lengths.max()), factors)
    read_rows = partial(
        rows.read_rows, names=batch.labels, settings=settings, folds=folds, shape=shape
    )

    def read_one(i: int, plan: Plan) -> tuple[Table, Metadata]:
        tables, their_covariates = [each[i] for each in samples], [of(i) for of in covariates_of]
        return read_rows(tables, their_covariates, weights_of(i), groups=groups_of(i), plan=plan)

    read_chunk = partial(rows.read_chunk, read_one)
    return _run(read_chunk, shape, batch, settings, knowledge, shared_penalty, compute)


@takes_settings
def fit_covariance(
    cov: Any,
    n: Any,
    settings: Settings | None = None,
    *,
    validation: Any = None,
    criterion: str | None = None,
    forbidden: Any = None,
    required: Any = None,
    penalty_factors: Any = None,
    shared_penalty: bool = False,
    compute: Compute | None = None,
    **options: Any,
) -> Fit:
    """`fit`, from covariances.

    Args:
        cov: (p, p), a labelled square data frame, or (replicates, p, p).
        n: The rows behind it: one number, or one for each replicate.
        validation: The covariance of a second sample, for each replicate or for all.
        settings, forbidden, required, penalty_factors, shared_penalty, compute: As for `fit`.
        **options

    The criterion is "loss" or "ebic": by default the first with `validation`, and else the second.

    Returns:
        The estimate in the units of `cov`, with what was chosen and how the solves ended.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", Remark 2.

    >>> cov = np.array([[1.0, 0.5, 0.25], [0.5, 1.0, 0.5], [0.25, 0.5, 1.0]])
    >>> print((fit_covariance(cov, 1000).precision != 0).astype(int))
    [[1 1 0]
     [1 1 1]
     [0 1 1]]
    """
    own = settings_for_covariances(settings, criterion, options, validation is not None)
    batch = as_batch("cov", cov)
    held_out = None if validation is None else as_companion("validation", validation, batch)
    for what, given in (("cov", batch), ("validation", held_out)):
        if given is not None and (odd := {m.shape for m in given.replicates} - {(batch.p,) * 2}):
            raise ValueError(f"{what} must be square, not {odd.pop()}; for rows of data, use fit")
    count, sizes = len(batch.replicates), np.asarray(n)
    if sizes.dtype.kind not in "iuf" or sizes.shape not in ((), (count,)) or np.isinf(sizes).any():
        raise ValueError(f"n must be a finite number, or one for each of {count} replicates")
    if sizes.ndim == 0 and not sizes >= 2:
        raise ValueError(f"too few rows: n is {n}, and at least 2 are needed")
    sizes = np.broadcast_to(sizes.astype(float), count)
    samples = [batch] if held_out is None else [batch, held_out]
    read = partial(covariances.read_chunk, samples, sizes, own)
    knowledge = forbidden, required, penalty_factors
    shape = shape_of(own, count, batch.p, sizes.max())
    return _run(read, shape, batch, own, knowledge, shared_penalty, compute)


def settings_for_covariances(
    settings: Settings | None, criterion: str | None, options: dict[str, Any], validates: bool
) -> Settings:
    """A call's settings, with the criterion that it leaves open, if they suit covariances."""
    if criterion is None and settings is None and not validates and Settings(**options).tunes:
        criterion = "ebic"
    settings = settings_of(settings, options | ({"criterion": criterion} if criterion else {}))
    if settings.transform is not None:
        raise ValueError("a transform ranks rows, so it needs fit and the data")
    if settings.criterion != "loss" and settings.rule.rows != "all":
        raise ValueError(
            f"criterion {settings.criterion} resamples rows, so it needs fit and the data"
        )
    if validates:
        _require_loss(settings)
    elif settings.criterion == "loss" and settings.tunes:
        raise ValueError('criterion "loss" needs a validation covariance; "ebic" does not')
    return settings


def _require_loss(settings: Settings) -> None:
    if settings.criterion != "loss":
        raise ValueError(
            f"criterion {settings.criterion} does not use validation data; pass only one"
        )


def _run(
    read_chunk: Read,
    shape: Shape,
    batch: Batch,
    settings: Settings,
    knowledge: tuple[Any, Any, Any],
    shared_penalty: bool,
    compute: Compute | None,
) -> Fit:
    compute = compute or Compute()
    for name in ("lam0", "lam1"):
        if (lams := np.asarray(getattr(settings, name))).ndim == 2 and len(
            lams
        ) != shape.replicates:
            raise ValueError(f"{name} has {len(lams)} grids for {shape.replicates} replicates")
    if not settings.estimator.weighted and any(given is not None for given in knowledge):
        raise ValueError(f"{settings.method} has no weights, so it takes no prior on the edges")
    # A job that is too large is refused before its penalty factors are formed.
    plan = make_plan(shape, compute)
    factors = combine_factors(batch.labels, *knowledge)

    def fit_all(settings: Settings) -> list[Replicate]:
        job = partial(fit_chunk, read_chunk, settings, factors, batch.p)
        return Batcher(job, shape, plan, compute, settings.method).records()

    if shared_penalty and settings.tunes and shape.replicates > 1:
        replicates = fit_all(shared.typical_choice(settings, plan.p, fit_all))
    else:
        replicates = fit_all(settings)
    # Among replicates an empty graph is a result like any other, and is only noted.
    alert(replicates, batch.single, unless=() if batch.single else (EMPTY,))
    return Fit(settings, batch.labels, replicates, batch.single, factors)
