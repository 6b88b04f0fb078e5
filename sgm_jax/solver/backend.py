"""Where a CPU and an accelerator want different code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# One AVX-512 register of float32, and half a GPU's warp.
LANES = 16


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def map_factorising(function: Callable[..., Any], *arguments: Any) -> Any:
    """`vmap`, for a function that calls LAPACK.

    On a CPU a batched LAPACK call waits on XLA's thread pool from inside that pool. With a chunk on
    every core, nobody is left to do the work, and all wait for ever.
    """
    if on_cpu():
        return lax.map(lambda each: function(*each), arguments)
    return jax.vmap(function)(*arguments)


def unfused(values: Array) -> Array:
    """The same integers, which must not be negative, written out before they are used.

    XLA's CPU backend fuses the making of an index into each gather and scatter that reads it, and
    then vectorises neither. Under JAX 0.10 it drops `lax.optimization_barrier` too soon to help.
    """
    if not on_cpu():
        return values
    # A loop that never turns.
    return lax.while_loop(lambda values: values.ravel()[0] < 0, jnp.abs, values)
