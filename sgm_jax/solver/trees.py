"""Choosing between two states of a loop."""

from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")


def either(condition: Array, new: Tree, old: Tree) -> Tree:
    """`where`, for each array of a pytree. A vector of conditions runs along the first axes."""

    def choose(new: Array, old: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, jnp.ndim(new))), new, old)

    return jax.tree.map(choose, new, old)
