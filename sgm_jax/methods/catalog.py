"""The estimators by name, and how each is put together and tuned."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from sgm_jax.methods.clime import clime_problem
from sgm_jax.methods.glasso import glasso_problem
from sgm_jax.methods.losses import dtrace_gain, gaussian_gain, regression_gain
from sgm_jax.methods.neighborhood import (
    neighborhood_problem,
    regression_problem,
    regression_weights,
)
from sgm_jax.methods.pilot import pilot_problem
from sgm_jax.methods.problem import Fold, Layout, Problem
from sgm_jax.methods.symmetric import dtrace_problem, sgm_problem
from sgm_jax.methods.weights import Weights, symmetric_weights


class Variant(NamedTuple):
    """A pilot ridge (None for the second stage's), and the weight powers to try after it.

    Attributes:
        chance_entries: The pilot's search stops where noise would give a column this many entries.
        offset: The weights' offset, or NaN for the paper's. At a low power the paper's would no
            longer keep out the pairs that the pilot left out.
    """

    pilot_ridge: float | None
    powers: tuple[float, ...]
    chance_entries: float = math.inf
    offset: float = math.nan


class Method(NamedTuple):
    """An estimator.

    Attributes:
        final: The last stage.
        pilot: The stage that gives its weights, if it has one.
        weights: The last stage's weights, by columns.
        gain: From the columns' losses and variances, to a measure that has no scale.
        ridge: Whether it adds a ridge.
        dtrace: Whether its last stage is (2.1), and is scored by the D-trace loss.
        repairs: Whether (3.1) is to keep it positive definite.
        columnwise: Whether a stage is of independent columns, which working sets can solve.
        sparse: Whether both stages can do without a p x p array.
        weighted: Whether its penalty has weights, which penalty factors can change.
        rescales: Whether a nearly determined column puts its penalty on the wrong scale.
        pools: Whether it ends with `pool_diagonal`.
        variants: What to choose among by held-out loss.
        temporaries: The iterates that its solver holds, as `bench.compile_h100` counts them.
    """

    final: Callable[[Fold, Weights, Layout], Problem]
    pilot: Callable[[Fold, Weights, Layout], Problem] | None = None
    weights: Callable[[Weights, Any], Array] = symmetric_weights
    gain: Callable[[Array, Array], Array] = gaussian_gain
    ridge: bool = False
    dtrace: bool = False
    repairs: bool = False
    columnwise: bool = False
    sparse: bool = False
    weighted: bool = True
    rescales: bool = True
    pools: bool = False
    variants: tuple[Variant, ...] = (Variant(None, (1.0,)),)
    temporaries: int = 14

    @property
    def quadratic(self) -> bool:
        """Whether FISTA solves it. The other methods factorise matrices."""
        return self.dtrace or self.columnwise


_SGM = Method(
    sgm_problem,
    pilot_problem,
    gain=dtrace_gain,
    ridge=True,
    dtrace=True,
    repairs=True,
    columnwise=True,
    sparse=True,
)
_EITHER = Method(
    partial(neighborhood_problem, False),
    weights=regression_weights,
    gain=regression_gain,
    columnwise=True,
)
_BOTH = _EITHER._replace(final=partial(neighborhood_problem, True))

METHODS = {
    "sgm": _SGM,
    "sgm-joint": _SGM._replace(
        pools=True,
        # Strong signals want a small pilot ridge and a high power, and weak ones the reverse.
        variants=(
            Variant(None, (1.0, 2.5)),
            Variant(4.0, (0.0625, 0.5), chance_entries=100, offset=1e-30),
        ),
    ),
    "glasso": Method(glasso_problem, rescales=False),
    "galasso": Method(glasso_problem, glasso_problem, rescales=False),
    "dtrace": Method(dtrace_problem, gain=dtrace_gain, ridge=True, dtrace=True, repairs=True),
    "clime": Method(clime_problem, ridge=True, weighted=False, temporaries=150),
    "neighborhood": _EITHER,
    "neighborhood-and": _BOTH,
    "adaptive-neighborhood": _EITHER._replace(pilot=regression_problem),
    "adaptive-neighborhood-and": _BOTH._replace(pilot=regression_problem),
}
