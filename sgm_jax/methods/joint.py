"""What `sgm-joint` adds to SGM, besides its choice of pilot ridge and weight power."""

import jax.numpy as jnp
from jax import Array
from jax.nn import log_softmax

from sgm_jax.solver.columns import Columns, Matrix, diagonal, pick


def pool_diagonal(
    precision: Matrix, log_units: Array, n: Array, mask: Array
) -> tuple[Matrix, Array]:
    """Shrink the logarithms of the diagonal, in the data's units, together, and keep the trace.

    Each has a sampling variance of about 2 / n, so the James-Stein rule says how far. Where the
    variables' residual variances really differ, or their units do, it does next to nothing.

    Returns:
        `stretch[i] * precision[i, j] * stretch[j]`, which has the same graph, partial correlations
        and definiteness, and `stretch`.
    """
    logs = jnp.log(diagonal(precision)) - 2 * log_units
    excess = jnp.where(mask, logs - jnp.mean(logs, where=mask), 0)
    share = jnp.clip((jnp.sum(mask, dtype=n.dtype) - 3) * (2 / n) / jnp.sum(excess**2), 0, 1)
    pooled = log_softmax((1 - share) * excess, where=mask)
    stretch = jnp.exp(jnp.nan_to_num(pooled - log_softmax(excess, where=mask)) / 2)
    if isinstance(precision, Columns):
        value = precision.value * (stretch[:, None] * pick(stretch, precision.index))
        return Columns(precision.index, value), stretch
    return precision * (stretch[:, None] * stretch), stretch
