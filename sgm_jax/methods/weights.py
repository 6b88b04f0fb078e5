"""Adaptive weights: large where the pilot is small."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sgm_jax.methods import arguments
from sgm_jax.solver.columns import Columns, Matrix, densify, mirrored
from sgm_jax.solver.penalty import weigh


def default_offset(n: Array, p: Array | int) -> Array:
    """The paper's u = (np)^-2."""
    return (1 / (n * p)) ** 2


def inverse_power(strength: Array, offset: Array, power: Array) -> Array:
    """`(strength + offset) ** -power`, with a finite derivative at every finite value."""
    base = strength + offset
    logs = lax.stop_gradient(-power * jnp.log(base))
    finite = logs < jnp.log(jnp.finfo(base.dtype).max) / 2
    # Beyond the root of the largest float, the derivative would overflow. It is taken as 0.
    tame = jnp.exp(-power * jnp.log(jnp.where(finite, base, 1)))
    return jnp.where(finite, tame, jnp.exp(logs))


@arguments.batched(pilot=2, offset=0, power=0)
def adaptive_weights(pilot: ArrayLike, offset: ArrayLike, power: ArrayLike = 1) -> Array:
    """The paper's W: `(min(|pilot|, |pilot.T|) + offset) ** -power`, and 0 on the diagonal.

    Args:
        pilot: (p, p) A first estimate, which need not be symmetric.
        offset: The paper's u, which keeps the weight of a zero finite.
        power: The larger, the more a small entry is penalised.

    Returns:
        The symmetric (p, p) weights, for `solve_sgm`.

    Reference:
        Yin, Song and Zou, "A simple method for estimating Gaussian graphical models", Section 2.

    >>> print(adaptive_weights(jnp.array([[1.0, -0.5], [-0.25, 1.0]]), 0.0))
    [[0. 4.]
     [4. 0.]]
    """
    size = jnp.abs(arguments.floats("pilot", pilot))
    offset, power = jnp.asarray(offset, size.dtype), jnp.asarray(power, size.dtype)
    weights = inverse_power(jnp.minimum(size, size.T), offset, power)
    return jnp.where(jnp.eye(len(size), dtype=bool), 0, weights)


def mutual_strength(pilot: Columns) -> Columns:
    """`min(|pilot|, |pilot.T|)`, on the diagonal and the pairs where it is not zero."""
    strength = jnp.minimum(jnp.abs(pilot.value), jnp.abs(mirrored(pilot)))
    return Columns(pilot.index, strength).only(strength > 0)


class Weights(NamedTuple):
    """What multiplies a stage's penalty at each pair.

    Attributes:
        factors: The user's (p, p) penalty factors, or None.
        pilot: If there is one, they are multiplied by its adaptive weights.
    """

    factors: Array | None
    pilot: Matrix | None = None
    offset: Any = None
    power: Any = None

    def with_factors(self, weights: Array) -> Array:
        return weights if self.factors is None else weigh(weights, self.factors)


def symmetric_weights(weights: Weights, like: Array) -> Array:
    """The (p, p) weights of a symmetric estimator, whose diagonal is free."""
    own = jnp.ones_like(like)
    if weights.pilot is not None:
        own = adaptive_weights(densify(weights.pilot), weights.offset, weights.power)
    return jnp.where(jnp.eye(len(like), dtype=bool), 0, weights.with_factors(own))
