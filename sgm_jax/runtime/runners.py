"""What an algorithm may ask of the place where it runs, and the place that is a JAX trace.

An algorithm is written once, as kernels and the decisions between them. Its runner compiles it
whole (`Traced`), a stage at a time for many replicates (`devices.Chunk`), or a kernel at a time
for one (`stepwise.Stepwise`).

A kernel's first argument is static, and its second is what the runner holds for all replicates. In
a fit that is the user's penalty factors, or None. So `run(kernel, width, x)` calls
`kernel(width, factors, x)`.
"""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from sgm_jax.solver import loops
from sgm_jax.solver.batching import when
from sgm_jax.solver.trees import last_of, tree_where

Kernel = Callable[..., Any]
Step = Callable[[Any, Any, Any], tuple[Any, Any]]


class Runner(Protocol):
    """Its masks and numbers have an axis of replicates, or none."""

    def __call__(self, kernel: Kernel, static: Any, *arguments: Any) -> Any:
        """`kernel(static, shared, *arguments)` for each replicate."""

    def stage(self, stage: Callable[..., Any], static: Any, *arguments: Any) -> Any:
        """`stage(runner, static, *arguments)` for each replicate, with a `SoloRunner`."""

    def where[State](self, mask: Any, new: State, old: State) -> State: ...

    def when[State](self, mask: Any, compute: Callable[[Any], State], otherwise: State) -> State:
        """`compute` of a runner, for the replicates where the mask holds."""

    def repeat(self, step: Step, first: Any) -> Any:
        """Apply `step(runner, task, result)`, to get the next of both, while `task.wanted`.

        The first result is None, and the last is returned.
        """


class SoloRunner(Runner, Protocol):
    """The runner of one replicate."""

    def map(self, kernel: Kernel, static: Any, common: Any, *each: Any) -> Any:
        """`kernel(static, shared, common, *one)` along the first axis of `each`.

        Its results can be indexed and mapped over. To compute with one, call `asarray` on it.
        """

    def while_loop[State](
        self, goes_on: Callable[[State], Any], body: Callable[[State], State], start: State
    ) -> State: ...


@cache
def as_kernel(stage: Callable[..., Any]) -> Kernel:
    """A whole stage as one kernel. Its static argument gains `Traced.vectorise`."""

    @wraps(stage)
    def kernel(static: tuple[Any, bool], shared: Any, *arguments: Any) -> Any:
        return stage(Traced(shared, vectorise=static[1]), static[0], *arguments)

    return kernel


class Traced:
    """The `SoloRunner` that makes no call to the host. If `vectorise`, its `map` is `vmap`."""

    def __init__(self, shared: Any = None, vectorise: bool = False) -> None:
        self.shared, self.vectorise = shared, vectorise

    def __call__(self, kernel: Kernel, static: Any, *arguments: Any) -> Any:
        return jax.jit(kernel, static_argnums=0)(static, self.shared, *arguments)

    def stage(self, stage: Callable[..., Any], static: Any, *arguments: Any) -> Any:
        return self(as_kernel(stage), (static, self.vectorise), *arguments)

    def map(self, kernel: Kernel, static: Any, common: Any, *each: Any) -> Any:
        one = partial(kernel, static, self.shared, common)
        if len(jax.tree.leaves(each)[0]) == 1:
            return jax.tree.map(lambda part: jnp.asarray(part)[None], one(*last_of(each)))
        return jax.vmap(one)(*each) if self.vectorise else lax.map(lambda own: one(*own), each)

    def where[State](self, mask: Array, new: State, old: State) -> State:
        return tree_where(mask, new, old)

    def when[State](self, mask: Array, compute: Callable[[Any], State], otherwise: State) -> State:
        return when(mask, lambda: compute(self), otherwise)

    while_loop = staticmethod(loops.while_loop)

    def repeat(self, step: Step, first: Any) -> Any:
        # A loop must carry a result from the start. The first task replaces this blank one.
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: step(self, first, None)[1]))
        return loops.while_loop(
            lambda now: now[0].wanted, lambda now: step(self, *now), (first, blank)
        )[1]
