"""How a penalty is scored, and which one is chosen."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sgm_jax.methods.losses import gaussian_loss

CRITERIA = ("loss", "one-se", "ebic", "stars")
# The walk ends when the loss has risen from its least by this share of its size. Once the loss has
# also fallen by that much, the curve is known not to be flat, and a slight rise is enough.
CLEAR_RISE, SLIGHT_RISE = 1e-2, 3e-4
STARS_THRESHOLD = 0.1
# A column's loss reaches this size when the others explain nine tenths of its variance.
LOSS_CAP = 5.0


class Curve(NamedTuple):
    """The penalties tried and their scores. Unused places hold NaN.

    Attributes:
        lam: The penalty.
        score: The held-out loss, the EBIC or the StARS instability.
        error: The score's standard error over folds.
        folds: (penalties, folds) Each fold's own loss.
        converged: Whether the solves of all folds converged.
    """

    lam: Array
    score: Array
    error: Array
    folds: Array
    converged: Array


def ebic(precision: Array, cov: Array, n: Array, gamma: Array | float = 0.5) -> Array:
    """The extended BIC of Foygel and Drton (2010). It is infinite for an indefinite estimate.

    `n * gaussian_loss + edges * (log n + 4 * gamma * log p)`

    >>> float(ebic(jnp.eye(3), jnp.eye(3), 10))
    30.0
    """
    loss = gaussian_loss(precision, cov)
    edges = jnp.sum(jnp.triu(precision, 1) != 0, dtype=loss.dtype)
    return n * loss + edges * (jnp.log(n) + 4 * gamma * math.log(len(cov)))


def instability(precisions: Array) -> Array:
    """StARS: the mean over pairs of 4 f (1 - f), for f the share of subsamples with the edge."""
    p = precisions.shape[-1]
    frequency = jnp.mean(precisions != 0, axis=0, dtype=precisions.dtype)
    return jnp.sum(jnp.triu(4 * frequency * (1 - frequency), 1)) / max(p * (p - 1) / 2, 1)


def temper(losses: Array, variances: Array, cap: Array) -> Array:
    """Sum the columns' D-trace losses, so that none of them chooses the penalty for all.

    A column's loss is about minus half its diagonal precision. A near duplicate's is thousands
    of times the others', so beyond `-cap` it counts logarithmically. In a fold where the likeness
    breaks down it is as large and positive, so it counts as at most `cap`.
    """
    depth = -losses * variances / cap
    bounded = jnp.minimum(losses, cap / variances)
    return jnp.sum(jnp.where(depth > 1, losses * (1 + jnp.log(depth)) / depth, bounded))


def pool(losses: Array, share: Array) -> tuple[Array, Array, Array]:
    """The mean loss over the folds that have held-out rows, its standard error, and the losses."""
    scored = share > 0
    mean = jnp.sum(jnp.where(scored, share * losses, 0))
    variance = jnp.sum(jnp.where(scored, share * (losses - mean) ** 2, 0))
    error = jnp.sqrt(variance / jnp.maximum(jnp.sum(scored, dtype=mean.dtype) - 1, 1))
    # The last fold may have no rows to score on, but it must not be indefinite.
    return (
        jnp.where(jnp.isposinf(losses[-1]), jnp.inf, mean),
        error,
        jnp.where(scored, losses, jnp.nan),
    )


def _scores(curve: Curve) -> Array:
    return jnp.where(jnp.isnan(curve.score), jnp.inf, curve.score)


def choose(criterion: str, curve: Curve) -> Array:
    """The place of the chosen penalty. Among equals it is the first, which has the fewest edges."""
    scores = _scores(curve)
    least = jnp.argmin(scores)
    if criterion == "one-se":
        return jnp.argmax(jnp.where(scores <= scores[least] + curve.error[least], curve.lam, -1))
    if criterion == "stars":
        return jnp.maximum(jnp.argmax(jnp.append(scores > STARS_THRESHOLD, True)) - 1, 0)
    return least


def has_turned(criterion: str, curve: Curve, last: Array, guide: Array) -> Array:
    """Whether smaller penalties than the one at `last` are no longer worth trying.

    Above `guide`, strong edges may have come in and weaker true ones not yet.
    """
    scores = _scores(curve)
    if criterion == "stars":
        return scores[last] > STARS_THRESHOLD
    least = jnp.min(scores)
    first = scores[jnp.argmax(jnp.isfinite(scores))]
    size = jnp.maximum(jnp.abs(least), jnp.abs(first))
    # The EBIC jumps with each edge, so a slight rise means nothing.
    steep = (first - least > CLEAR_RISE * size) & (curve.lam[last] <= guide) & (criterion != "ebic")
    risen = scores[last] - least > jnp.where(steep, SLIGHT_RISE, CLEAR_RISE) * size
    # One indefinite estimate may be followed by better ones.
    twice = jnp.isinf(scores[jnp.maximum(last - 1, 0)]) & jnp.isfinite(least)
    return jnp.where(jnp.isinf(scores[last]), twice, risen)
