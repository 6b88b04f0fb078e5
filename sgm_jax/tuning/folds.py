"""From rows to the training and held-out covariance of each fold."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from sgm_jax.solver.covariance import Covariance, DataCovariance, DenseCovariance
from sgm_jax.solver.products import matmul
from sgm_jax.solver.spectrum import exceeds, shortfall
from sgm_jax.tuning.ranks import concordance_moments, overlap_moments, quantiles

# What a row does in a fold.
UNUSED, TRAIN, HELD_OUT = 0, 1, 2
TRANSFORMS = ("normal-scores", "spearman", "kendall")
# Held-out cells are clipped at this many training deviations, or one outlier picks the penalty.
CLIP = 5.0
# A pair that is seen together in this share of the rows counts in full.
FULL_OVERLAP = 0.25


class Sample(NamedTuple):
    """One replicate, ready to tune. Its last fold is the one whose estimate is reported.

    Attributes:
        train, held_out: Each fold's covariances, on the scale of its training part.
        n: Each fold's training rows.
        share: Each fold's weight in the held-out loss.
        scale: (p,) What the last fold's variables were divided by.
    """

    train: Covariance
    held_out: Covariance
    n: Array
    share: Array
    scale: Array


class Recipe(NamedTuple):
    """How rows become covariances. Static.

    Attributes:
        separate: The held-out rows are a sample of their own, with its own mean.
        missing: Some cell may be NaN.
        form: Form the p x p matrices. Otherwise keep the rows, as a `DataCovariance`.
    """

    standardize: bool = True
    transform: str | None = None
    robust: bool = True
    separate: bool = False
    missing: bool = False
    form: bool = True


def _centre(rows: Array, seen: Array) -> Array:
    count = jnp.maximum(jnp.sum(seen, axis=0, dtype=rows.dtype), 1)
    return rows - jnp.sum(jnp.where(seen, rows, 0), axis=0) / count


def _covariance(
    scores: Array, seen: Array, lost: int, constant: Array, recipe: Recipe
) -> Covariance:
    """The covariance of centred scores, which have `lost` degrees of freedom to their mean."""
    scores = jnp.where(seen, scores, 0)
    factor = scores * lax.rsqrt(jnp.maximum(jnp.sum(seen, axis=0, dtype=scores.dtype) - lost, 1))
    # A constant column counts as an independent variable of variance 1.
    shift = constant.astype(scores.dtype)
    if not recipe.form:
        return DataCovariance(factor.T, shift)
    if not recipe.missing and recipe.transform in (None, "normal-scores"):
        return DenseCovariance(DataCovariance(factor.T, shift).matrix)

    # Each pair's own rows give its variances too, which keeps strong correlations accurate.
    moments = concordance_moments if recipe.transform == "kendall" else overlap_moments
    products, squares = moments(scores, jnp.broadcast_to(seen, scores.shape))
    size = jnp.sqrt(squares) * jnp.sqrt(squares.T)
    correlation = jnp.where(size > 0, products / size, 0)
    if recipe.transform == "spearman":
        correlation = 2 * jnp.sin(jnp.pi / 6 * correlation)
    elif recipe.transform == "kendall":
        correlation = jnp.sin(jnp.pi / 2 * correlation)
    correlation = jnp.fill_diagonal(correlation, 1, inplace=False)
    deviation = jnp.linalg.norm(factor, axis=0)
    return DenseCovariance(correlation * (deviation[:, None] * deviation) + jnp.diag(shift))


def _fill_gaps(cov: Covariance, seen: Array, fallback: Array) -> DenseCovariance:
    """Lean on `fallback` for pairs that are seldom seen together, so their noise does not grow."""
    cells = seen.astype(fallback.dtype)
    rows = jnp.maximum(jnp.sum(jnp.max(cells, axis=1)), 1)
    trust = jnp.minimum(jnp.sqrt(matmul(cells.T, cells) / (FULL_OVERLAP * rows)), 1)
    return DenseCovariance(trust * cov.matrix + (1 - trust) * fallback)


def _fold(rows: Array, role: Array, recipe: Recipe) -> Sample:
    seen = ~jnp.isnan(rows) if recipe.missing else jnp.array(True)
    train, held_out = (seen & (role == part)[:, None] for part in (TRAIN, HELD_OUT))
    highest = jnp.max(jnp.where(train, rows, -jnp.inf), axis=0)
    constant = highest <= jnp.min(jnp.where(train, rows, jnp.inf), axis=0)
    if recipe.transform is not None:
        rows = quantiles(rows, jnp.broadcast_to(train, rows.shape))
        rows = ndtri(rows) if recipe.transform == "normal-scores" else rows

    scores = jnp.where(constant, 0, _centre(rows, train))
    count = jnp.sum(train, axis=0, dtype=rows.dtype)
    deviation = jnp.sqrt(jnp.sum(jnp.where(train, scores, 0) ** 2, axis=0) / (count - 1))
    deviation = jnp.where(constant, 1, deviation)
    scale = deviation if recipe.standardize else jnp.ones_like(deviation)
    scores = scored = scores / scale
    if recipe.robust:
        # Clipping comes first, or an outlier would move the held-out mean.
        scored = jnp.clip(scored, -CLIP * deviation / scale, CLIP * deviation / scale)
    if recipe.separate:
        scored = _centre(scored, held_out)
    fitted = _covariance(scores, train, 1, constant, recipe)
    scoring = _covariance(scored, held_out, int(recipe.separate), constant, recipe)
    if recipe.missing and recipe.form:
        fitted = _fill_gaps(fitted, train, jnp.diag(fitted.variances))
        scoring = _fill_gaps(scoring, held_out, fitted.matrix)
    return Sample(
        fitted,
        scoring,
        n=jnp.sum(role == TRAIN, dtype=rows.dtype),
        share=jnp.sum(role == HELD_OUT, dtype=rows.dtype),
        scale=scale if recipe.transform is None else jnp.ones_like(scale),
    )


def from_rows(rows: Array, roles: Array, recipe: Recipe) -> Sample:
    """`roles` is (folds, n). Nothing of a fold's held-out rows reaches its training covariance."""
    folds = lax.map(lambda role: _fold(rows, role, recipe), roles)
    share = folds.share / jnp.maximum(jnp.sum(folds.share), 1)
    return folds._replace(share=share, scale=folds.scale[-1])


def is_semidefinite(sample: Sample) -> Array:
    """Whether every covariance is positive semidefinite, up to rounding."""

    def check(matrix: Array) -> Array:
        # Rounding moves an eigenvalue by about eps times the norm, which the trace bounds.
        slack = 4 * float(jnp.finfo(matrix.dtype).eps) * (jnp.trace(matrix) + 1)
        return exceeds(matrix, -slack)

    matrices = jax.tree.leaves((sample.train, sample.held_out))
    return jnp.all(jnp.stack([lax.map(check, folds) for folds in matrices]))


def clip_eigenvalues(sample: Sample) -> Sample:
    """Raise negative eigenvalues to zero. With one left, the objectives are unbounded."""
    train, held_out = jax.tree.map(
        lambda folds: folds + lax.map(lambda matrix: shortfall(matrix, 0), folds),
        (sample.train, sample.held_out),
    )
    return sample._replace(train=train, held_out=held_out)
