"""The estimators by name, and how each is put together and tuned."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from sgm_jax.methods.clime import clime_path
from sgm_jax.methods.glasso import glasso_path, glasso_pilot_path
from sgm_jax.methods.neighborhood import neighborhood_path, regression_path, regression_weights
from sgm_jax.methods.path import Adaptation, Fold, Layout, Path
from sgm_jax.methods.pilot import pilot_path
from sgm_jax.methods.symmetric import dtrace_path, sgm_path
from sgm_jax.methods.weights import dense_weights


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
        final: The path of the last stage.
        pilot: The path of the stage that gives its weights, if it has one.
        weights: The last stage's weights, by columns.
        ridge: Whether it adds a ridge.
        dtrace: Whether its last stage is (2.1), so that (3.1) repairs it.
        gathers: Whether a stage is of independent columns, which working sets can solve.
        weighted: Whether its penalty has weights, which a prior can change.
        rescales: Whether a nearly determined column puts its penalty on the wrong scale.
        pools: Whether it ends with `pool_diagonal`.
        variants: What to choose among by held-out loss.
    """

    final: Callable[[Fold, Adaptation | None, Layout], Path]
    pilot: Callable[[Fold, Layout], Path] | None = None
    weights: Callable[[Adaptation | None, Any, Any], Array] = dense_weights
    ridge: bool = False
    dtrace: bool = False
    gathers: bool = False
    weighted: bool = True
    rescales: bool = True
    pools: bool = False
    variants: tuple[Variant, ...] = (Variant(None, (1.0,)),)

    @property
    def quadratic(self) -> bool:
        """Whether FISTA solves it. The other methods factorise matrices."""
        return self.dtrace or self.gathers

    @property
    def scales(self) -> bool:
        """Whether both stages can do without a p x p array."""
        return self.final is sgm_path


_SGM = Method(sgm_path, pilot_path, ridge=True, dtrace=True, gathers=True)
_EITHER = Method(partial(neighborhood_path, False), weights=regression_weights, gathers=True)
_BOTH = _EITHER._replace(final=partial(neighborhood_path, True))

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
    "glasso": Method(glasso_path, rescales=False),
    "galasso": Method(glasso_path, glasso_pilot_path, rescales=False),
    "dtrace": Method(dtrace_path, ridge=True, dtrace=True),
    "clime": Method(clime_path, ridge=True, weighted=False),
    "neighborhood": _EITHER,
    "neighborhood-and": _BOTH,
    "adaptive-neighborhood": _EITHER._replace(pilot=regression_path),
    "adaptive-neighborhood-and": _BOTH._replace(pilot=regression_path),
}
