"""From weighted rows to the training and held-out covariance of each fold."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from sgm_jax.methods.problem import Fold
from sgm_jax.solver.covariance import Covariance, DataCovariance, DenseCovariance
from sgm_jax.solver.hessians import NormalEquations
from sgm_jax.solver.implicit import conjugate_gradients
from sgm_jax.solver.products import einsum, matmul
from sgm_jax.solver.spectrum import exceeds, psd_correction, rounding_of_eigenvalues
from sgm_jax.solver.trees import last_of, numpy_for
from sgm_jax.tuning.ranks import concordance_moments, overlap_moments, quantiles

TRANSFORMS = ("normal-scores", "spearman", "kendall")
# Cells are clipped at this many deviations, or one outlier makes an edge or picks the penalty.
CLIP = 5.0
# A pair that is seen together in this share of the rows counts in full.
FULL_OVERLAP = 0.25
# A direction of the covariates that has less than this share of its size in a fold's training
# rows, as a held-out class has, keeps the regression that the whole table gave it.
UNSEEN = 1e-3


class Sample(NamedTuple):
    """One replicate, ready to tune.

    Attributes:
        folds: Each on the scale of its own training rows. The last trains on all rows.
        scale: (p,) What the variables of that last fold were divided by.
        log_units: (p,) The logarithms of what they were divided by before, in float64.
        mask: (p,) False for a column of padding, which must be uncorrelated, and of variance 1.
    """

    folds: Fold
    scale: Array
    log_units: Array
    mask: Array

    @property
    def whole(self) -> Fold:
        """The fold whose estimate is reported."""
        return last_of(self.folds)

    @property
    def p(self) -> Array:
        """The number of variables, as the statistics see it."""
        return self.mask.sum(dtype=self.scale.dtype)


def from_covariances(train: Array, held_out: Array | None, n: Array) -> Sample:
    """The sample of one fold, which is scored only if it has `held_out`. It may be a batch."""
    xp, scoring = numpy_for(train), train if held_out is None else held_out
    fitted, scored = (DenseCovariance(matrix[..., None, :, :]) for matrix in (train, scoring))
    n, ones = n[..., None], xp.ones(train.shape[:-1], train.dtype)
    fold = Fold(fitted, scored, n, n, xp.full(n.shape, held_out is not None, train.dtype))
    return Sample(fold, scale=ones, log_units=xp.zeros_like(ones), mask=ones > 0)


class Table(NamedTuple):
    """One replicate's rows.

    Attributes:
        rows: (n, p) NaN is a missing cell.
        weights: (folds, 2, n) How many times each row counts in training, and as held out.
        design: (n, q) An orthonormal basis of the intercept and the covariates, or None.
        lacking: (p,) The variance that each column lacks because cells were filled in.
        information: The share of the rows that count as independent.
        log_units, mask: Those of the `Sample`. A column of padding holds zeros.
    """

    rows: Array
    weights: Array
    design: Array | None
    lacking: Array
    information: Array
    log_units: Array
    mask: Array


class Preprocessing(NamedTuple):
    """How rows become covariances. Static.

    Attributes:
        missing: Some cell may be NaN.
        materialise: Form the p x p matrices. Otherwise keep the rows, as a `DataCovariance`.
        training_rows: If given, the rows beyond these are only ever held out.
    """

    standardize: bool = True
    transform: str | None = None
    robust: bool = True
    missing: bool = False
    materialise: bool = True
    training_rows: int | None = None


def _centre(rows: Array, weights: Array) -> Array:
    total = jnp.sum(weights, axis=0)
    return rows - jnp.sum(weights * rows, axis=0) / jnp.where(total > 0, total, 1)


def _covariance(
    scores: Array, weights: Array, lost: Array | int, shift: Array, how: Preprocessing
) -> Covariance:
    """The covariance of residuals that have `lost` degrees of freedom, plus `diag(shift)`."""
    scores = jnp.where(weights > 0, scores, 0)
    factor = scores * jnp.sqrt(weights) * lax.rsqrt(jnp.maximum(jnp.sum(weights, axis=0) - lost, 1))
    if not how.materialise:
        return DataCovariance(factor.T, shift)
    if not how.missing and how.transform in (None, "normal-scores"):
        return DenseCovariance(DataCovariance(factor.T, shift).matrix)

    # Each pair's own rows give its variances too, which keeps strong correlations accurate.
    moments = concordance_moments if how.transform == "kendall" else overlap_moments
    products, squares = moments(scores, jnp.broadcast_to(weights, scores.shape))
    size = jnp.sqrt(squares) * jnp.sqrt(squares.T)
    correlation = jnp.where(size > 0, products / size, 0)
    if how.transform == "spearman":
        correlation = 2 * jnp.sin(jnp.pi / 6 * correlation)
    elif how.transform == "kendall":
        correlation = jnp.sin(jnp.pi / 2 * correlation)
    correlation = jnp.fill_diagonal(correlation, 1, inplace=False)
    deviation = jnp.linalg.norm(factor, axis=0)
    return DenseCovariance(correlation * (deviation[:, None] * deviation) + jnp.diag(shift))


def _allow_for_gaps(cov: Covariance, weights: Array) -> tuple[DenseCovariance, Array]:
    """Keep the noise of rare pairs to that of `FULL_OVERLAP`, and give the pairs' typical overlap.

    Noisy pairs weigh more in that, since the false edges come from them.
    """
    overlaps = matmul(weights.T, jnp.sign(weights)) / jnp.sum(jnp.max(weights, axis=1))
    trust = jnp.fill_diagonal(jnp.minimum(jnp.sqrt(overlaps / FULL_OVERLAP), 1), 1, inplace=False)
    noise = jnp.where(overlaps > 0, 1 / jnp.maximum(overlaps, FULL_OVERLAP), 0)
    return DenseCovariance(cov.matrix * trust), jnp.sum(noise) / jnp.sum(noise**2)


def _regress(
    rows: Array, design: Array, cells: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Residuals from the training cells' regression, and the freedom that it costs either part.

    Held-out residuals vary more than the errors do, so what they lose is mostly negative.
    """
    moments = einsum("nq,nj->jq", design, cells * rows)
    slopes = conjugate_gradients(NormalEquations(design, cells, UNSEEN), jnp.array(True), moments)
    shares, directions = jnp.linalg.eigh(matmul(design.T * weights[0], design))
    held, fitted = matmul(weights[1], matmul(design, directions) ** 2), shares > UNSEEN
    lost = jnp.sum(fitted, dtype=rows.dtype), jnp.sum(jnp.where(fitted, -held / shares, held))
    return rows - einsum("nq,jq->nj", design, slopes), *lost


def _fold(table: Table, weights: Array, how: Preprocessing) -> tuple[Fold, Array]:
    """The fold, and what its variables were divided by."""
    # Held-out rows that no other fold trains on are a sample of their own, with its own mean.
    rows, separate = table.rows, len(table.weights) == 1
    train, held_out = weights[:, :, None]
    if how.missing:
        unseen = jnp.isnan(rows) | ~table.mask
        train, held_out, rows = (jnp.where(unseen, 0, x) for x in (train, held_out, rows))
    highest = jnp.max(jnp.where(train > 0, rows, -jnp.inf), axis=0)
    constant = highest <= jnp.min(jnp.where(train > 0, rows, jnp.inf), axis=0)
    lost: list[Array | int] = [1, int(separate)]
    if table.design is not None:
        rows, *lost = _regress(rows, table.design, train, weights)
        lost[1] = 1 if separate else lost[1]
    if how.transform is not None:
        rows = quantiles(rows, jnp.broadcast_to(train, rows.shape))
        rows = ndtri(rows) if how.transform == "normal-scores" else rows

    scores = jnp.where(constant, 0, _centre(rows, train))
    freedom = jnp.maximum(jnp.sum(train, axis=0) - lost[0], 1)
    lacking = table.lacking if how.transform is None else 0
    deviation = jnp.where(
        constant, 1, jnp.sqrt(jnp.sum(train * scores**2, axis=0) / freedom + lacking)
    )
    scale = deviation if how.standardize else jnp.ones_like(deviation)
    scores = held_out_scores = scores / scale
    if how.robust:
        # Clipping comes first, or an outlier would move the held-out mean.
        held_out_scores = jnp.clip(
            held_out_scores, -CLIP * deviation / scale, CLIP * deviation / scale
        )
    if separate:
        held_out_scores = _centre(held_out_scores, held_out)
    # A constant column counts as an independent variable of variance 1.
    shift = jnp.where(constant, 1, lacking / scale**2)
    first = slice(how.training_rows)
    fitted, overlap = _covariance(scores[first], train[first], lost[0], shift, how), 1
    # A pair that the held-out rows never show counts as uncorrelated, so no edge gains by it.
    scoring = _covariance(held_out_scores, held_out, lost[1], shift, how)
    if how.missing:
        fitted, overlap = _allow_for_gaps(fitted, train)  # type: ignore[assignment]
    n, held = jnp.sum(weights, axis=1)
    fold = Fold(fitted, scoring, n, jnp.maximum(n * table.information * overlap, 2), held)
    return fold, scale if how.transform is None else jnp.ones_like(scale)


def from_rows(how: Preprocessing, _: Array | None, table: Table) -> Sample:
    """Nothing of a fold's held-out rows reaches its training covariance."""
    folds, scales = lax.map(lambda weights: _fold(table, weights, how), table.weights)
    held = jnp.sum(folds.share)
    folds = folds._replace(share=folds.share / jnp.where(held > 0, held, 1))
    return Sample(folds, scales[-1], table.log_units, table.mask)


def is_semidefinite(_: None, factors: Array | None, train: DenseCovariance) -> Array:
    """Whether every fold's covariance is positive semidefinite, up to rounding."""
    return jnp.all(lax.map(lambda cov: exceeds(cov, -rounding_of_eigenvalues(cov)), train.matrix))


def clip_eigenvalues(_: None, factors: Array | None, train: DenseCovariance) -> DenseCovariance:
    """Raise each fold's negative eigenvalues to zero. With one left, the objectives are unbounded.

    The losses are linear in a held-out covariance, so its noise is harmless, and a clip would bias.
    """
    return DenseCovariance(lax.map(lambda matrix: matrix + psd_correction(matrix, 0), train.matrix))
