"""From rows to the training and held-out covariance of each fold."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from sgm_jax.solver.covariance import Covariance, DataCovariance, DenseCovariance
from sgm_jax.solver.hessians import row_inner
from sgm_jax.solver.implicit import conjugate_gradients
from sgm_jax.solver.products import einsum, matmul
from sgm_jax.solver.spectrum import exceeds, shortfall
from sgm_jax.tuning.ranks import concordance_moments, overlap_moments, quantiles

# What a row does in a fold.
UNUSED, TRAIN, HELD_OUT = 0, 1, 2
TRANSFORMS = ("normal-scores", "spearman", "kendall")
# Cells are clipped at this many deviations, or one outlier makes an edge or picks the penalty.
CLIP = 5.0
# A pair that is seen together in this share of the rows counts in full.
FULL_OVERLAP = 0.25
# A direction of the covariates that has less than this share of its size in a fold's training
# rows, as a held-out class has, keeps the regression that the whole table gave it.
UNSEEN = 1e-3


class Sample(NamedTuple):
    """One replicate, ready to tune. Its last fold is the one whose estimate is reported.

    Attributes:
        train, held_out: Each fold's covariances, on the scale of its training part.
        n: Each fold's training rows.
        effective_n: The independent, complete rows that would hold as much information.
        share: Each fold's weight in the held-out loss.
        scale: (p,) What the last fold's variables were divided by.
    """

    train: Covariance
    held_out: Covariance
    n: Array
    effective_n: Array
    share: Array
    scale: Array

    def rescaled(self, factor: Array) -> "Sample":
        """The sample with each variable multiplied by its factor."""
        train, held_out = (
            jax.vmap(lambda fold: fold.rescaled(factor))(folds)
            for folds in (self.train, self.held_out)
        )
        return self._replace(train=train, held_out=held_out, scale=self.scale / factor)


class Table(NamedTuple):
    """One replicate's rows.

    Attributes:
        rows: (n, p) NaN is a missing cell.
        roles: (folds, n) What each row does in each fold.
        design: (n, q) An orthonormal basis of the intercept and the covariates, or None.
        lacking: (p,) The variance that each column lacks because cells were filled in.
        information: The share of the rows that count as independent.
    """

    rows: Array
    roles: Array
    design: Array | None
    lacking: Array
    information: Array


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
    scores: Array, seen: Array, lost: Array | int, shift: Array, recipe: Recipe
) -> Covariance:
    """The covariance of residuals that have `lost` degrees of freedom, plus `diag(shift)`."""
    scores = jnp.where(seen, scores, 0)
    factor = scores * lax.rsqrt(jnp.maximum(jnp.sum(seen, axis=0, dtype=scores.dtype) - lost, 1))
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


def _overlaps(seen: Array, dtype: jnp.dtype) -> Array:
    """The share of the rows in which each pair is seen together."""
    cells = seen.astype(dtype)
    return matmul(cells.T, cells) / jnp.maximum(jnp.sum(jnp.max(cells, axis=1)), 1)


def _shrink_rare_pairs(cov: Covariance, overlaps: Array) -> DenseCovariance:
    """Keep the noise of pairs that are seldom seen together to that of `FULL_OVERLAP`."""
    trust = jnp.minimum(jnp.sqrt(overlaps / FULL_OVERLAP), 1)
    return DenseCovariance(cov.matrix * jnp.fill_diagonal(trust, 1, inplace=False))


def _effective_share(overlaps: Array) -> Array:
    """The pairs' typical overlap. Noisy pairs weigh more, since the false edges come from them."""
    noise = jnp.where(overlaps > 0, 1 / jnp.maximum(overlaps, FULL_OVERLAP), 0)
    return jnp.sum(noise) / jnp.sum(noise**2)


class _NormalEquations(NamedTuple):
    """The Hessian of each column's least squares on the design, where it is `seen`."""

    design: Array
    seen: Array

    @property
    def diagonal(self) -> Array:
        return jnp.ones((), self.design.dtype)

    def times(self, x: Array) -> Array:
        fitted = jnp.where(self.seen, einsum("nq,jq->nj", self.design, x), 0)
        return einsum("nq,nj->jq", self.design, fitted) + UNSEEN * x

    def inner(self, x: Array, y: Array) -> Array:
        return row_inner(x, y)

    def tie(self, x: Array) -> Array:
        return x


def _regress(rows: Array, design: Array, train: Array, role: Array) -> tuple[Array, Array, Array]:
    """Residuals from the training rows' regression, and the freedom that it costs either part.

    Held-out residuals vary more than the errors do, so what they lose is mostly negative.
    """
    moments = einsum("nq,nj->jq", design, jnp.where(train, rows, 0))
    slopes = conjugate_gradients(_NormalEquations(design, train), jnp.array(True), moments)
    inside = jnp.where((role == TRAIN)[:, None], design, 0)
    shares, directions = jnp.linalg.eigh(matmul(inside.T, inside))
    held = jnp.sum(jnp.where((role == HELD_OUT)[:, None], matmul(design, directions), 0) ** 2, 0)
    fitted = shares > UNSEEN
    lost = jnp.sum(fitted, dtype=rows.dtype), jnp.sum(jnp.where(fitted, -held / shares, held))
    return rows - einsum("nq,jq->nj", design, slopes), *lost


def _fold(table: Table, role: Array, recipe: Recipe) -> Sample:
    rows = table.rows
    lost: list[Array | int] = [1, int(recipe.separate)]
    seen = ~jnp.isnan(rows) if recipe.missing else jnp.array(True)
    train, held_out = (seen & (role == part)[:, None] for part in (TRAIN, HELD_OUT))
    highest = jnp.max(jnp.where(train, rows, -jnp.inf), axis=0)
    constant = highest <= jnp.min(jnp.where(train, rows, jnp.inf), axis=0)
    if table.design is not None:
        rows, *lost = _regress(rows, table.design, train, role)
    if recipe.transform is not None:
        rows = quantiles(rows, jnp.broadcast_to(train, rows.shape))
        rows = ndtri(rows) if recipe.transform == "normal-scores" else rows

    scores = jnp.where(constant, 0, _centre(rows, train))
    count = jnp.sum(train, axis=0, dtype=rows.dtype)
    variance = jnp.sum(jnp.where(train, scores, 0) ** 2, axis=0) / jnp.maximum(count - lost[0], 1)
    lacking = table.lacking if recipe.transform is None else 0
    deviation = jnp.where(constant, 1, jnp.sqrt(variance + lacking))
    scale = deviation if recipe.standardize else jnp.ones_like(deviation)
    scores = scored = scores / scale
    if recipe.robust:
        # Clipping comes first, or an outlier would move the held-out mean.
        scored = jnp.clip(scored, -CLIP * deviation / scale, CLIP * deviation / scale)
    if recipe.separate:
        scored = _centre(scored, held_out)
    # A constant column counts as an independent variable of variance 1.
    shift = jnp.where(constant, 1, lacking / scale**2)
    fitted = _covariance(scores, train, lost[0], shift, recipe)
    # A pair that the held-out rows never show counts as uncorrelated, so no edge gains by it.
    scoring = _covariance(scored, held_out, lost[1], shift, recipe)
    n = jnp.sum(role == TRAIN, dtype=rows.dtype)
    information = table.information
    if recipe.missing:
        overlaps = _overlaps(train, rows.dtype)
        fitted = _shrink_rare_pairs(fitted, overlaps)
        information *= _effective_share(overlaps)
    return Sample(
        fitted,
        scoring,
        n,
        effective_n=jnp.maximum(n * information, 2),
        share=jnp.sum(role == HELD_OUT, dtype=rows.dtype),
        scale=scale if recipe.transform is None else jnp.ones_like(scale),
    )


def from_rows(table: Table, recipe: Recipe) -> Sample:
    """Nothing of a fold's held-out rows reaches its training covariance."""
    folds = lax.map(lambda role: _fold(table, role, recipe), table.roles)
    share = folds.share / jnp.maximum(jnp.sum(folds.share), 1)
    return folds._replace(share=share, scale=folds.scale[-1])


def is_semidefinite(sample: Sample) -> Array:
    """Whether every training covariance is positive semidefinite, up to rounding."""

    def check(matrix: Array) -> Array:
        # Rounding moves an eigenvalue by about eps times the norm, which the trace bounds.
        slack = 4 * float(jnp.finfo(matrix.dtype).eps) * (jnp.trace(matrix) + 1)
        return exceeds(matrix, -slack)

    return jnp.all(lax.map(check, sample.train.matrix))


def clip_eigenvalues(sample: Sample) -> Sample:
    """Raise the training covariances' negative eigenvalues to zero, to bound the objectives.

    The losses are linear in a held-out covariance, so its noise is harmless, and a clip would bias.
    """
    lift = lax.map(lambda matrix: shortfall(matrix, 0), sample.train.matrix)
    return sample._replace(train=DenseCovariance(sample.train.matrix + lift))
