"""Adaptive weights: large where the pilot is small."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sgm_jax.methods.path import Adaptation
from sgm_jax.solver.columns import Columns, densify, mirrored
from sgm_jax.solver.penalty import weigh


def default_offset(n: Array, p: int) -> Array:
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


def adaptive_weights(pilot: ArrayLike, offset: ArrayLike, power: ArrayLike = 1) -> Array:
    """The paper's W: `(min(|pilot|, |pilot.T|) + offset) ** -power`, and 0 on the diagonal.

    >>> print(adaptive_weights(jnp.array([[1.0, -0.5], [-0.25, 1.0]]), 0.0))
    [[0. 4.]
     [4. 0.]]
    """
    size = jnp.abs(jnp.asarray(pilot))
    offset, power = jnp.asarray(offset, size.dtype), jnp.asarray(power, size.dtype)
    weights = inverse_power(jnp.minimum(size, size.T), offset, power)
    return jnp.where(jnp.eye(len(size), dtype=bool), 0, weights)


def mutual_strength(pilot: Columns) -> Columns:
    """`min(|pilot|, |pilot.T|)`, on the diagonal and the pairs where it is not zero."""
    strength = jnp.minimum(jnp.abs(pilot.value), jnp.abs(mirrored(pilot)))
    return Columns(pilot.index, strength).only(strength > 0)


def with_prior(weights: Array, prior: Array | None) -> Array:
    return weights if prior is None else weigh(weights, prior)


def dense_weights(adaptation: Adaptation | None, prior: Array | None, like: Array) -> Array:
    """The weights of a last stage: adaptive after a pilot, else 1. The diagonal is free."""
    eye = jnp.eye(len(like), dtype=bool)
    weights = jnp.ones_like(like)
    if adaptation is not None:
        weights = adaptive_weights(densify(adaptation.pilot), adaptation.offset, adaptation.power)
    return jnp.where(eye, 0, with_prior(weights, prior))
