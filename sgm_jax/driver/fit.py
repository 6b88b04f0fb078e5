"""`fit` and `fit_covariance`: tuned estimates from tables or covariances."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sgm_jax.data import covariates as designs
from sgm_jax.data import splits
from sgm_jax.data.cleaning import Cleaned
from sgm_jax.data.dependence import independent
from sgm_jax.data.inputs import Batch, as_batch, as_companion
from sgm_jax.data.prior import penalty_factors as make_prior
from sgm_jax.driver.alerts import alert
from sgm_jax.driver.batch import Batcher
from sgm_jax.driver.member import EMPTY
from sgm_jax.driver.plan import Shape, make_plan
from sgm_jax.driver.result import Fit
from sgm_jax.driver.settings import Compute, Penalties, Settings, require_count
from sgm_jax.driver.sources import Covariances, FitJob, Rows, Source
from sgm_jax.methods.arguments import MAX_STEPS

FOLDS = 5
# Kendall's tau compares all pairs of rows, at a cost of (n p)^2.
MOST_KENDALL_CELLS = 200_000


def fit(
    data: Any,
    *,
    validation: Any = None,
    covariates: Any = None,
    validation_covariates: Any = None,
    method: str = "sgm",
    lam0: Penalties = None,
    lam1: Penalties = None,
    ridge: float | None = None,
    pilot_ridge: float | None = None,
    power: float | None = None,
    offset: float | None = None,
    criterion: str = "loss",
    gamma: float = 0.5,
    folds: Any = FOLDS,
    groups: Any = None,
    standardize: bool | Sequence[float] = True,
    transform: str | None = None,
    robust: bool = True,
    repair: bool = True,
    forbidden: Any = None,
    required: Any = None,
    penalty_factors: Any = None,
    tol: float = 1e-4,
    max_steps: int = MAX_STEPS,
    seed: int = 0,
    compute: Compute | None = None,
) -> Fit:
    """Estimate a sparse precision matrix, or one for each replicate, and tune its penalties.

    Args:
        data: (n, p) or a data frame; or a batch, as (replicates, n, p) or as a list of tables
            whose numbers of rows may differ. NaN is a missing cell.
        validation: Rows to tune on, for each replicate or for all. Without them, tuning is by
            cross-validation.
        covariates: A vector or a table with one row for each of the data's, of numbers or of
            classes, which is regressed out inside each fold. For a batch, one for all replicates
            or one for each.
        validation_covariates: The same for `validation`, which has its own regression.
        method: "sgm", "sgm-joint", "glasso", "galasso", "dtrace", "clime" or "neighborhood". The
            last has the variants "neighborhood-and", "adaptive-neighborhood" and
            "adaptive-neighborhood-and".
        lam0, lam1: The penalties of the pilot and of the last stage, on the correlation scale.
            Each is a number, a grid to choose from, a (replicates, grid) array, or None to search.
        ridge: The paper's a. By default 0.05, or less if that lowers the held-out loss.
        pilot_ridge: The pilot's own a.
        power, offset: The weights are `(|pilot| + offset) ** -power`. By default 1 and (np)^-2.
        criterion: "loss" is the method's held-out loss, and "one-se" the sparsest fit within a
            standard error of its least. "ebic", with `gamma`, and "stars" hold no rows out.
        folds: A number of contiguous folds, a list of (training, held-out) row positions, or a
            scikit-learn splitter.
        groups: A label for each row. Rows of one label stay in one fold.
        standardize: Solve on the correlation scale, and scale back. Or the deviation to give
            each column in place of 1, as `Fit.tuned_settings` may.
        transform: "normal-scores", "spearman" or "kendall", applied inside each fold.
        robust: Bound outlying cells and rows, recognise missing-value codes, totals and parts of a
            whole, and put nearly determined columns on the others' scale.
        repair: Keep the estimate safely positive definite.
        forbidden, required: Edges, as pairs of names or positions, or as a boolean matrix.
        penalty_factors: (p, p) Multiplies each pair's penalty, in both stages.
        tol: The largest violation of the optimality conditions, on the correlation scale.
        max_steps: The step limit of each solve.
        seed: Draws the subsamples of "stars". Nothing else is random.
        compute: Devices, chunks, precision and progress.

    Raises:
        ValueError: For bad arguments or a bad table. In a batch, a bad table is marked instead.

    >>> rows = np.random.default_rng(0).standard_normal((500, 3)).cumsum(axis=1)
    >>> fit(rows).edges()[["source", "target"]].to_numpy().tolist()
    [[1, 2], [0, 1]]
    """
    settings = Settings(
        method=method,
        lam0=lam0,
        lam1=lam1,
        ridge=ridge,
        pilot_ridge=pilot_ridge,
        power=power,
        offset=offset,
        criterion=criterion,
        gamma=gamma,
        standardize=standardize,
        transform=transform,
        robust=robust,
        repair=repair,
        tol=tol,
        max_steps=max_steps,
        seed=seed,
    )
    batch = as_batch("data", data)
    names = batch.labels
    held_out = None if validation is None else as_companion("validation", validation, batch).members
    if held_out is not None and groups is not None:
        raise ValueError("groups make folds, which validation rows replace; pass only one")
    _check_criterion(settings, held_out is not None)
    folds = list(folds) if isinstance(folds, Iterator) else folds

    samples = [batch.members] if held_out is None else [batch.members, held_out]
    if (validation_covariates is not None) != (held_out is not None and covariates is not None):
        raise ValueError("validation_covariates go with both validation and covariates")
    known = [
        designs.for_batch(what, given, [len(table) for table in members], batch.single)
        for what, given, members in zip(
            ("covariates", "validation_covariates"),
            (covariates, validation_covariates),
            samples,
            strict=False,
        )
    ]
    own_groups = not batch.single and np.ndim(next(iter([0] if groups is None else groups)))

    def tables(member: int) -> tuple[list[Any], list[designs.Covariates | None]]:
        return [each[member] for each in samples], [each(member) for each in known]

    def split(member: int, cleaned: Cleaned | None = None) -> splits.Roles:
        own = groups[member] if own_groups else groups
        return split_rows(
            batch.members[member], cleaned, settings, folds, own, held_out is not None
        )

    count = len(batch.members)
    lengths = [sum(len(each[i]) for each in samples) for i in range(count)]
    if transform == "kendall" and max(lengths) * batch.p > MOST_KENDALL_CELLS:
        raise ValueError(f'kendall takes at most {MOST_KENDALL_CELLS:,} cells; use "spearman"')
    has_prior = any(given is not None for given in (forbidden, required, penalty_factors))
    shape = Shape(
        count,
        batch.p,
        max(map(len, batch.members)),
        len(split(int(np.argmax(lengths)))),
        max(lengths),
        has_prior,
    )
    source = Rows(shape, names, settings, tables, split)
    return _run(source, batch, settings, (forbidden, required, penalty_factors), compute)


def fit_covariance(
    cov: Any,
    n: Any,
    *,
    validation: Any = None,
    method: str = "sgm",
    lam0: Penalties = None,
    lam1: Penalties = None,
    ridge: float | None = None,
    pilot_ridge: float | None = None,
    power: float | None = None,
    offset: float | None = None,
    criterion: str | None = None,
    gamma: float = 0.5,
    standardize: bool | Sequence[float] = True,
    robust: bool = True,
    repair: bool = True,
    forbidden: Any = None,
    required: Any = None,
    penalty_factors: Any = None,
    tol: float = 1e-4,
    max_steps: int = MAX_STEPS,
    compute: Compute | None = None,
) -> Fit:
    """`fit`, from covariances.

    Args:
        cov: (p, p), a labelled square data frame, or (replicates, p, p).
        n: The rows behind it: one number, or one for each replicate.
        validation: The covariance of a second sample, for each replicate or for all.
        criterion: "loss" or "ebic". By default "loss" with `validation`, and "ebic" without.

    >>> cov = np.array([[1.0, 0.5, 0.25], [0.5, 1.0, 0.5], [0.25, 0.5, 1.0]])
    >>> print((fit_covariance(cov, 1000).precision != 0).astype(int))
    [[1 1 0]
     [1 1 1]
     [0 1 1]]
    """
    settings = Settings(
        method=method,
        lam0=lam0,
        lam1=lam1,
        ridge=ridge,
        pilot_ridge=pilot_ridge,
        power=power,
        offset=offset,
        criterion=criterion or "loss",
        gamma=gamma,
        standardize=standardize,
        robust=robust,
        repair=repair,
        tol=tol,
        max_steps=max_steps,
    )
    if criterion is None and validation is None and settings.tunes:
        settings = replace(settings, criterion="ebic")
    knowledge = forbidden, required, penalty_factors
    return fit_matrices(settings, cov, n, validation, knowledge, compute)


def fit_matrices(
    settings: Settings,
    cov: Any,
    n: Any,
    validation: Any = None,
    knowledge: tuple[Any, Any, Any] = (None, None, None),
    compute: Compute | None = None,
) -> Fit:
    """`fit_covariance`, for callers that hold their settings as one value."""
    if settings.criterion not in ("loss", "ebic"):
        raise ValueError(
            f"criterion {settings.criterion} resamples rows, so it needs fit and the data"
        )
    if settings.criterion == "loss" and settings.tunes and validation is None:
        raise ValueError('criterion "loss" needs a validation covariance; "ebic" does not')
    _check_criterion(settings, validation is not None)

    batch = as_batch("cov", cov)
    held_out = None if validation is None else as_companion("validation", validation, batch).members
    for what, members in (("cov", batch.members), ("validation", held_out)):
        if members is not None and (odd := {m.shape for m in members} - {(batch.p, batch.p)}):
            raise ValueError(f"{what} must be square, not {odd.pop()}; for rows of data, use fit")
    count = len(batch.members)
    rows = np.asarray(n)
    if rows.dtype.kind not in "iuf" or rows.shape not in ((), (count,)) or np.isinf(rows).any():
        raise ValueError(f"n must be a finite number, or one for each of {count} replicates")
    if rows.ndim == 0 and not rows >= 2:
        raise ValueError(f"too few rows: n is {n}, and at least 2 are needed")

    source = Covariances(
        Shape(
            count,
            batch.p,
            rows.max(),
            folds=1,
            has_prior=any(given is not None for given in knowledge),
        ),
        batch.labels,
        settings,
        lambda member: (batch.members[member], None if held_out is None else held_out[member]),
        np.broadcast_to(rows.astype(float), count),
    )
    return _run(source, batch, settings, knowledge, compute)


def split_rows(
    table: Any,
    cleaned: Cleaned | None,
    settings: Settings,
    folds: Any,
    groups: Any,
    validates: bool = False,
) -> splits.Roles:
    """The folds that the settings need, over the rows that cleaning kept.

    Without `cleaned` they are those of as many independent rows, which shows how many there are.
    """
    n = len(table)
    kept = np.arange(n) if cleaned is None else cleaned.positions
    if validates or not settings.tunes or settings.rule.rows == "all":
        return splits.whole(len(kept), 0 if cleaned is None else len(cleaned.rows) - len(kept))
    rows = independent(np.arange(n)) if cleaned is None else cleaned.dependence
    if settings.rule.rows == "subsamples":
        return splits.subsamples(rows, settings.seed)
    if hasattr(folds, "split") and not isinstance(folds, str):
        return splits.given(n, list(folds.split(table, groups=groups)))[:, kept]
    if isinstance(folds, Sequence) and not isinstance(folds, str) and folds:
        return splits.given(n, list(folds))[:, kept]
    require_count("folds", folds, 2)
    if groups is not None:
        rows = independent(splits.units_of(groups, n)[kept])
    seen = ~np.isnan(cleaned.rows) if cleaned is not None and cleaned.facts.missing else None
    return splits.contiguous(rows, folds, seen)


def _check_criterion(settings: Settings, has_validation: bool) -> None:
    criterion = settings.criterion
    if has_validation and criterion != "loss":
        raise ValueError(f"criterion {criterion} does not use validation data; pass only one")
    if settings.rule.rows != "folds" and np.atleast_1d(settings.lam0 or 0).shape[-1] > 1:
        raise ValueError(f"criterion {criterion} chooses only lam1; give lam0 one value, or none")


def _run(
    source: Source,
    batch: Batch,
    settings: Settings,
    knowledge: tuple[Any, Any, Any],
    compute: Compute | None,
) -> Fit:
    compute, count = compute or Compute(), source.shape.replicates
    for name in ("lam0", "lam1"):
        if (lams := np.asarray(getattr(settings, name))).ndim == 2 and len(lams) != count:
            raise ValueError(f"{name} has {len(lams)} grids for {count} replicates")
    if np.shape(settings.standardize) not in ((), (batch.p,)):
        raise ValueError(f"standardize must have a deviation for each of {batch.p} columns")
    if not settings.estimator.weighted and any(given is not None for given in knowledge):
        raise ValueError(f"{settings.method} has no weights, so it takes no prior on the edges")
    # A job that is too large is refused before the prior is formed.
    make_plan(source.shape, settings, compute)
    names = batch.labels
    prior = make_prior(names, *knowledge)
    members = Batcher(FitJob(source, settings, prior), source.shape, settings, compute).records()
    # Among replicates an empty graph is a result like any other, and is only noted.
    alert(members, batch.single, unless=() if batch.single else (EMPTY,))
    return Fit(settings, names, members, batch.single, prior)
