"""JAX's loops, fit for `jax.shard_map`.

There, a loop's state must vary over the same mesh axes going in and coming out, and a counter that
starts at 0 does not. These loops make all of the state vary as any part of it does.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import jax
import numpy as np
from jax import lax


def alike[Tree](tree: Tree, *others: Any) -> Tree:
    """The tree, with every array varying over each mesh axis that any, or `others`, does."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return tree

    def axes(leaf: Any) -> frozenset[Any]:
        return jax.typeof(leaf).manual_axis_type.varying

    every = frozenset().union(*map(axes, jax.tree.leaves((tree, others))))

    def cast(leaf: Any) -> Any:
        lacking = tuple(sorted(every - axes(leaf), key=str))
        return lax.pcast(leaf, lacking, to="varying") if lacking else leaf

    return jax.tree.map(cast, tree)


def while_loop(goes_on: Callable[[Any], Any], body: Callable[[Any], Any], start: Any) -> Any:
    return lax.while_loop(goes_on, lambda state: alike(body(state), state), alike(start))


def orbit(function: Callable[[Any], Any], first: Any, length: int) -> Any:
    """`first`, `function(first)` and so on, as a vector of JAX or of NumPy like `first`."""
    if isinstance(first, jax.Array):
        return lax.scan(lambda value, _: (function(value), value), first, length=length)[1]
    return np.array(list(accumulate(range(1, length), lambda x, _: function(x), initial=first)))


def fori_loop(
    count: Any, body: Callable[[Any, Any], Any], start: Any, unroll: int | None = None
) -> Any:
    start = alike(start, count)
    return lax.fori_loop(
        0 * count, count, lambda i, now: alike(body(i, now), now), start, unroll=unroll
    )
