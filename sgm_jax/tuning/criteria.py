"""The criteria: how each scores a penalty, where it seeks a better one, and which it chooses.

A criterion's measure runs on the device. The rest runs in JAX or in NumPy, as the search does.
"""

from collections.abc import Callable
from math import inf, nan
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from sgm_jax.methods import arguments
from sgm_jax.methods.losses import gaussian, gaussian_loss
from sgm_jax.methods.problem import Problem
from sgm_jax.solver.columns import densify
from sgm_jax.solver.trees import numpy_for
from sgm_jax.tuning.grids import LATTICE, LONG_STEP, SHORT_STEP, snap

# A held-out loss has passed its minimum when it has risen by this share of its size. Once it has
# also fallen by that much, the curve is known not to be flat, and a slight rise is enough.
CLEAR_RISE, SLIGHT_RISE = 1e-2, 3e-4
# A rise of this share of the loss, from the best penalty to the next, is too sharp for a parabola.
SHARP_RISE = 0.05
# Up to this many variables the search takes care that all solvers give the very same graph. Among
# more, some edge is often within the tolerance of zero anyway, and the best penalty is sharper.
MANY_VARIABLES = 160
# Up to that size a vertex is rounded to this log2 step. That costs at most 4% of the rise to its
# neighbours, and leaves few ties for a solver's rounding to decide.
VERTEX_STEP = 0.5
# A gap is halved if the loss could dip by this share in it. A smooth one dips a third as far.
LOSS_MARGIN = 0.01
# Among many variables the risk is least on the dense side of the loss's minimum: by 1.5% on the
# paper's model 4. So there the gap above the best penalty is halved only for a dip of this share.
DENSE_SIDE_MARGIN = 0.04
# A curve that has not improved over this many halvings of the penalty has levelled off.
PATIENCE = 5.0
# The EBIC often rises before it falls, while new edges are charged for but still shrunk to nothing.
# Below the noise level that rise stayed under the charge for 0.35 p edges in 720 random models.
EBIC_RISE = 0.5
# The EBIC is searched to this share of n p, in log2 steps down to this size.
EBIC_MARGIN, FINEST_STEP = 1e-3, 1 / 32
# Every gap between two penalties is a whole multiple of 1 / this, in log2.
WIDTH_LATTICE = 1024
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


class ScoreContext(NamedTuple):
    """What a criterion knows of a stage, whatever the penalty.

    Attributes:
        share: Each fold's share of the held-out rows.
        n: The effective number of rows.
        mask: The columns that are not padding.
        noise: About the penalty below which noise makes edges. Above it, a score may yet fall.
        variances, cap: Those of `bounded_loss`, with a row of variances for each fold.
    """

    share: Array
    n: Array
    mask: Array
    gamma: Array
    noise: Array
    variances: Array
    cap: Array

    @property
    def p(self) -> Array:
        return self.mask.sum(dtype=self.share.dtype)


class Criterion(NamedTuple):
    """A way to choose a penalty.

    Attributes:
        rows: What it needs of the rows: "folds" that hold some out, "subsamples", or "all" at once.
        measure: What it takes from one fold's problem and solver state. If it needs all rows at
            once, it is given their covariance too.
        score: From all folds' measures, to the score, its standard error and each fold's loss.
        choose: The place of the chosen penalty on a curve.
        passed: Whether no penalty below the one at a given place is worth trying.
        refine: A penalty worth trying once the grid has ended, or NaN. Its last argument says
            whether it is asked for the first time.
        step: That of its grid, in log2.
        refinements: The most penalties to try after the grid.
        tolerances: While it searches, a solve stops at this share of the noise in the gradient: up
            to `MANY_VARIABLES`, and beyond. At the first, 98% of choices are the same whatever the
            solver. The second saves a third of the time.
        ranks_fits: Whether its scores can be compared between ridges or variants of a method.
    """

    rows: Literal["folds", "subsamples", "all"]
    measure: Callable[[Problem, Any, Any], Array]
    score: Callable[[Array, ScoreContext], tuple[Array, Array, Array]]
    choose: Callable[[Curve], Array]
    passed: Callable[[Curve, Array, ScoreContext], Array]
    refine: Callable[[Curve, ScoreContext, Array], Array]
    step: float
    refinements: int
    tolerances: tuple[float, float] = (0.01, 0.05)
    ranks_fits: bool = True


def _edge_charge(n: Array, p: Array, gamma: Array | float) -> Array:
    xp = numpy_for(n)
    return xp.log(n) + 4 * gamma * xp.log(p)


@arguments.batched(precision=2, cov=2, n=0, gamma=0)
def ebic(precision: Array, cov: Array, n: Array, gamma: Array | float = 0.5) -> Array:
    """The extended BIC of Foygel and Drton (2010). It is infinite for an indefinite estimate.

    `n * gaussian_loss + edges * (log n + 4 * gamma * log p)`

    Args:
        precision, cov: (p, p) An estimate, and the covariance that it was fitted to.
        n: The rows behind `cov`.
        gamma: The larger, the sparser the graph that is preferred. 0 gives the BIC.

    Returns:
        A scalar. Lower is better.

    Reference:
        Foygel and Drton (2010), "Extended Bayesian information criteria for Gaussian graphical
        models".

    >>> float(ebic(jnp.eye(3), jnp.eye(3), 10))
    30.0
    """
    loss = gaussian_loss(precision, cov)
    edges, n = jnp.sum(_edges(precision)), n.astype(loss.dtype)
    return n * loss + edges * _edge_charge(n, jnp.full_like(n, len(cov)), gamma)


def _edges(precision: Array) -> Array:
    """Each variable's edges to the later ones."""
    return jnp.sum(jnp.triu(precision, 1) != 0, axis=1, dtype=precision.dtype)


def _held_out_losses(problem: Problem, state: Any, cov: None) -> Array:
    return problem.loss(state)


def _fit_and_edges(problem: Problem, state: Any, cov: Array) -> Array:
    precision = densify(problem.estimate(state))
    return jnp.stack([gaussian(precision, cov), _edges(precision)])


def _graph(problem: Problem, state: Any, cov: None) -> Array:
    return densify(problem.estimate(state)) != 0


def bounded_loss(losses: Array, variances: Array, cap: Array) -> Array:
    """Sum the columns' D-trace losses, so that none of them chooses the penalty for all.

    A column's loss is about minus half its diagonal precision. A near duplicate's is thousands
    of times the others', so beyond `-cap` it counts logarithmically. In a fold where the likeness
    breaks down it is as large and positive, so it counts as at most `cap`.
    """
    xp, depth = numpy_for(losses), -losses * variances / cap
    bounded = xp.minimum(losses, cap / variances)
    return xp.where(depth > 1, losses * (1 + xp.log(depth)) / depth, bounded).sum(axis=-1)


def _mean_loss(columns: Array, context: ScoreContext) -> tuple[Array, Array, Array]:
    xp, share, scored = numpy_for(columns), context.share, context.share > 0
    losses = bounded_loss(xp.where(context.mask[None], columns, 0), context.variances, context.cap)
    mean = xp.where(scored, share * losses, 0).sum()
    variance = xp.where(scored, share * (losses - mean) ** 2, 0).sum()
    error = xp.sqrt(variance / xp.maximum(scored.sum(dtype=mean.dtype) - 1, 1))
    # The last fold may have no rows to score on, but it must not be indefinite.
    mean = xp.where(losses[-1] == inf, inf, mean)
    return mean, error, xp.where(scored, losses, nan)


def _without_folds(score: Array, context: ScoreContext) -> tuple[Array, Array, Array]:
    xp = numpy_for(score)
    return score, xp.zeros_like(score), xp.full_like(context.share, nan)


def _ebic_score(measures: Array, context: ScoreContext) -> tuple[Array, Array, Array]:
    loss, edges = numpy_for(measures).where(context.mask[None], measures[-1], 0).sum(axis=1)
    charge = _edge_charge(context.n, context.p, context.gamma)
    return _without_folds(context.n * loss + edges * charge, context)


def _instability(graphs: Array, context: ScoreContext) -> tuple[Array, Array, Array]:
    """The mean over pairs of 4 f (1 - f), for f the share of the subsamples that have the edge."""
    xp, frequency = numpy_for(graphs), graphs[:-1].mean(axis=0, dtype=context.p.dtype)
    total = xp.triu(4 * frequency * (1 - frequency), 1).sum()
    return _without_folds(total / xp.maximum(context.p * (context.p - 1) / 2, 1), context)


def _scores(curve: Curve) -> Array:
    xp = numpy_for(curve.lam)
    return xp.where(xp.isnan(curve.score), inf, curve.score)


def _least(curve: Curve) -> Array:
    """Among equal scores it is the first, which has the fewest edges."""
    return _scores(curve).argmin()


def _within_one_error(curve: Curve) -> Array:
    xp = numpy_for(curve.lam)
    scores, least = _scores(curve), _least(curve)
    return xp.argmax(xp.where(scores <= scores[least] + curve.error[least], curve.lam, -1))


def _last_stable(curve: Curve) -> Array:
    xp = numpy_for(curve.lam)
    unstable = xp.max(xp.where(curve.score > STARS_THRESHOLD, curve.lam, -1))
    return xp.argmin(xp.where(curve.lam > unstable, curve.lam, inf))


def _has_risen(curve: Curve, last: Array, context: ScoreContext, rise: Array) -> Array:
    xp = numpy_for(curve.lam)
    scores, least, lam = _scores(curve), _least(curve), curve.lam[last]
    level = lam < xp.minimum(curve.lam[least], context.noise) * 2**-PATIENCE
    risen = (lam <= context.noise) & (scores[last] - scores[least] > rise)
    # One indefinite estimate may be followed by better ones.
    twice = xp.isinf(scores[xp.maximum(last - 1, 0)]) & xp.isfinite(scores[least])
    return xp.where(xp.isinf(scores[last]), twice, risen | level)


def _loss_has_risen(curve: Curve, last: Array, context: ScoreContext) -> Array:
    xp = numpy_for(curve.lam)
    scores = _scores(curve)
    least, first = scores.min(), scores[xp.argmax(xp.isfinite(scores))]
    size = xp.maximum(abs(least), abs(first))
    rise = xp.where(first - least > CLEAR_RISE * size, SLIGHT_RISE, CLEAR_RISE)
    return _has_risen(curve, last, context, rise * size)


def _ebic_has_risen(curve: Curve, last: Array, context: ScoreContext) -> Array:
    rise = EBIC_RISE * context.p * _edge_charge(context.n, context.p, context.gamma)
    return _has_risen(curve, last, context, rise)


def _is_unstable(curve: Curve, last: Array, context: ScoreContext) -> Array:
    return _scores(curve)[last] > STARS_THRESHOLD


def _neighbours(curve: Curve, place: Array) -> tuple[Array, Array]:
    """The log2 steps to the next penalty above a place and below it, or inf; and their scores."""
    xp = numpy_for(curve.lam)
    steps = xp.log2(curve.lam / curve.lam[place])
    sides = xp.stack([steps, -steps])
    # A compiled x / x need not be exactly 1.
    distance = xp.where(sides > FINEST_STEP / 2, sides, inf)
    return xp.min(distance, axis=1), curve.score[xp.argmin(distance, axis=1)]


def _moved(lam: Array, steps: Array) -> Array:
    xp = numpy_for(lam)
    return xp.where(xp.isfinite(steps) & (steps != 0), lam * xp.exp2(steps), nan)


def _gaps(curve: Curve) -> tuple[Array, Array, Array]:
    """For each place: those of the next penalty above and below, and the log2 step to the latter.

    A place at an end of the curve is its own neighbour there.
    """
    xp = numpy_for(curve.lam)
    below, own = curve.lam[:, None] > curve.lam, xp.arange(len(curve.lam))
    following = xp.where(below.any(1), xp.argmax(xp.where(below, curve.lam, -1), 1), own)
    previous = xp.where(below.any(0), xp.argmin(xp.where(below.T, curve.lam, inf), 1), own)
    # Gaps of one width must tie exactly, or rounding would choose between them.
    widths = xp.rint(xp.log2(curve.lam / curve.lam[following]) * WIDTH_LATTICE) / WIDTH_LATTICE
    return previous, following, widths


def _possible_gains(curve: Curve) -> Array:
    """How far a convex loss could dip below its best, in the gap above that and in the one below.

    It stays above the lines through the two gaps on either side of the one in question.
    """
    xp = numpy_for(curve.lam)
    (previous, following, width), least = _gaps(curve), _least(curve)
    slope = (curve.score[following] - curve.score) / width
    gap = xp.stack([previous[least], least])
    falling = xp.where(previous[gap] == gap, -inf, slope[previous[gap]])
    rising = xp.nan_to_num(slope[following[gap]], nan=inf)
    # The two lines meet this share of the way across the gap.
    share = xp.nan_to_num((rising - slope[gap]) / (rising - falling), nan=1).clip(0, 1)
    by_falling = curve.score[gap] + falling * share * width[gap]
    by_rising = curve.score[following[gap]] - rising * width[gap]
    lowest = xp.where(xp.isfinite(falling), by_falling, by_rising)
    return xp.where(width[gap] > 1.5 / LATTICE, curve.score[least] - lowest, 0)


def _towards_least_loss(curve: Curve, context: ScoreContext, first: Array) -> Array:
    """The vertex of the parabola through the best penalty and its neighbours; then halved gaps.

    When p > n the loss falls steadily and then rises sharply, which a parabola misreads.
    """
    xp = numpy_for(curve.lam)
    place = _least(curve)
    (up, down), scores = _neighbours(curve, place)
    above, below = scores - curve.score[place]
    vertex = (below * up**2 - above * down**2) / (2 * (above * down + below * up))
    step = xp.where(context.p > MANY_VARIABLES, 1 / LATTICE, VERTEX_STEP)
    rises, vertex = vertex >= 0, xp.rint(vertex / step) * step
    size = abs(curve.score[place])
    sharp = (below > SHARP_RISE * size) & rises
    gains = xp.nan_to_num(_possible_gains(curve))
    slight = (context.p > MANY_VARIABLES) & (gains[0] < DENSE_SIDE_MARGIN * size)
    gains = xp.stack([xp.where(slight, 0, gains[0]), gains[1]])
    halfway = xp.where(gains[0] > gains[1], snap(up / 2), -snap(down / 2))
    worth = gains.max() > xp.where(sharp, 0, LOSS_MARGIN * size)
    use_vertex = first & ~sharp & xp.isfinite(vertex) & (vertex != 0)
    return _moved(curve.lam[place], xp.where(use_vertex, vertex, xp.where(worth, halfway, 0)))


def _towards_least_pilot_loss(curve: Curve, context: ScoreContext, first: Array) -> Array:
    return _towards_least_loss(curve, context, first & (context.p > MANY_VARIABLES))


def _most_promising_gap(curve: Curve, context: ScoreContext, first: Array) -> Array:
    """The middle of the gap between two penalties in which the EBIC could dip lowest.

    The EBIC jumps up with each edge and falls between them, so it wanders like a random walk with
    about p steps to a halving of the penalty, each of the size of an edge's charge.
    """
    xp = numpy_for(curve.lam)
    scores, (_, following, width) = _scores(curve), _gaps(curve)
    dip = _edge_charge(context.n, context.p, context.gamma) * xp.sqrt(context.p * width) / 2
    hope = xp.minimum(scores, scores[following]) - dip
    hope = xp.where(width > 1.5 * FINEST_STEP, hope, inf)
    gap = hope.argmin()
    worth = hope[gap] < scores.min() - EBIC_MARGIN * context.n * context.p
    return _moved(curve.lam[gap], xp.where(worth, -width[gap] / 2, 0))


def _towards_one_error(curve: Curve, context: ScoreContext, first: Array) -> Array:
    place = _within_one_error(curve)
    return _moved(curve.lam[place], _neighbours(curve, place)[0][0] / 2)


def _towards_instability(curve: Curve, context: ScoreContext, first: Array) -> Array:
    place = _last_stable(curve)
    return _moved(curve.lam[place], -_neighbours(curve, place)[0][1] / 2)


CRITERIA = {
    "loss": Criterion(
        "folds",
        _held_out_losses,
        _mean_loss,
        _least,
        _loss_has_risen,
        _towards_least_loss,
        LONG_STEP,
        4,
    ),
    "one-se": Criterion(
        "folds",
        _held_out_losses,
        _mean_loss,
        _within_one_error,
        _loss_has_risen,
        _towards_one_error,
        SHORT_STEP,
        2,
    ),
    "ebic": Criterion(
        "all",
        _fit_and_edges,
        _ebic_score,
        _least,
        _ebic_has_risen,
        _most_promising_gap,
        2 * SHORT_STEP,
        20,
        (0.004, 0.013),
    ),
    "stars": Criterion(
        "subsamples",
        _graph,
        _instability,
        _last_stable,
        _is_unstable,
        _towards_instability,
        2 * SHORT_STEP,
        3,
        (0.005, 0.016),
        ranks_fits=False,
    ),
}
# A pilot's penalty matters little to the risk, but any change in it changes some edges. So among
# few variables it keeps to its grid where it can.
PILOT_LOSS = CRITERIA["loss"]._replace(refine=_towards_least_pilot_loss, tolerances=(0.01, 0.1))
