"""One replicate, with its decisions made in NumPy and its kernels launched one by one.

Most of a stage's compile time is for its decisions, which a lone table never repays. Without them
the programs are also the same for any number of folds, and the folds can share the cores.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike, NDArray

from sgm_jax.runtime import devices
from sgm_jax.runtime.devices import Chunk
from sgm_jax.runtime.plan import FOLDS_APART_FROM
from sgm_jax.runtime.runners import Kernel, Step, Traced


def _together(static: tuple[Kernel, Any], shared: Any, common: Any, *each: Any) -> Any:
    return Traced(shared).map(*static, common, *each)


class Unstacked:
    """Stands for arrays stacked along a first axis, without copying them."""

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, number: int) -> Any:
        return self.parts[number]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array([np.asarray(part) for part in self.parts], dtype)


class Stepwise:
    """The `SoloRunner` of a chunk of one, on a CPU. `each` is `map`, or that of some threads."""

    def __init__(self, chunk: Chunk, each: Callable[..., Iterable[Any]]) -> None:
        self.chunk, self.each = chunk, each

    def _in_type(self, tree: Any) -> Any:
        def convert(leaf: Any) -> Any:
            return leaf if isinstance(leaf, Unstacked) else devices.in_type(self.chunk.plan, leaf)

        return jax.tree.map(convert, tree)

    def __call__(self, kernel: Kernel, static: Any, *arguments: Any) -> Any:
        arguments = self.chunk.shared, *self._in_type(arguments)
        result = self.chunk.program(kernel, (static,), arguments)(*arguments)
        return jax.tree.map(np.asarray, result)

    def stage(self, stage: Callable[..., Any], static: Any, *arguments: Any) -> Any:
        # Like the device, it takes NaN and infinity as values.
        with np.errstate(all="ignore"):
            return stage(self, static, *self._in_type(arguments))

    def map(self, kernel: Kernel, static: Any, common: Any, *each: Any) -> Any:
        if self.chunk.plan.p < FOLDS_APART_FROM:
            return self(_together, (kernel, static), common, *each)
        common, each = self._in_type((common, each))
        leaves, structure = jax.tree.flatten(each)
        calls = [
            (self.chunk.shared, common, *jax.tree.unflatten(structure, [x[number] for x in leaves]))
            for number in range(len(leaves[0]))
        ]
        program = self.chunk.program(kernel, (static,), calls[0])

        def call(arguments: tuple[Any, ...]) -> Any:
            with devices.running(self.chunk.plan):
                return jax.block_until_ready(program(*arguments))

        return jax.tree.map(Unstacked, *self.each(call, calls))

    def where[State](self, mask: Any, new: State, old: State) -> State:
        return new if mask else old

    def when[State](self, mask: Any, compute: Callable[[Any], State], otherwise: State) -> State:
        return compute(self) if mask else otherwise

    def while_loop[State](
        self, goes_on: Callable[[State], Any], body: Callable[[State], State], start: State
    ) -> State:
        while goes_on(start):
            start = body(start)
        return start

    def repeat(self, step: Step, first: Any) -> Any:
        return self.while_loop(
            lambda now: now[0].wanted, lambda now: step(self, *now), (first, None)
        )[1]


def run_stepwise(algorithm: Callable[..., Any], chunk: Chunk, static: Any, *arguments: Any) -> Any:
    """What `algorithm(chunk, static, *arguments)` gives, for a chunk of one."""
    own = jax.tree.map(lambda part: np.asarray(part)[0], arguments)
    with ThreadPoolExecutor(threads := chunk.plan.fold_threads) as pool:
        result = algorithm(Stepwise(chunk, pool.map if threads > 1 else map), static, *own)
    return jax.tree.map(lambda part: np.asarray(part)[None], result)
