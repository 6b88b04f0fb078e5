"""Operations on every array of a pytree."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def numpy_for(array: Any) -> Any:
    """`jax.numpy` for a JAX array and otherwise NumPy, for code that runs in either."""
    return np if isinstance(array, np.ndarray | np.generic | float | int) else jnp


def last_of[Tree](stacked: Tree) -> Tree:
    """The last of the trees that are stacked along the first axis."""
    return jax.tree.map(lambda part: part[-1], stacked)


def tree_where[Tree](condition: Array, new: Tree, old: Tree) -> Tree:
    """`where`, for each array of a pytree. A vector of conditions runs along the first axes."""

    xp = numpy_for(condition)

    def choose(new: Array, old: Array) -> Any:
        return xp.where(condition[..., *[None] * (xp.ndim(old) - condition.ndim)], new, old)

    return jax.tree.map(choose, new, old)
