"""How a chunk of replicates gets to the devices, is worked on there, and comes back."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from sgm_jax.runtime import host, programs
from sgm_jax.runtime.plan import Plan
from sgm_jax.runtime.runners import as_kernel
from sgm_jax.solver.batching import REMAINDER
from sgm_jax.solver.schedule import scheduled


def in_type(plan: Plan, array: Any) -> Any:
    if isinstance(array, Array):
        return array
    array = np.asarray(array)
    return array.astype(plan.dtype, copy=False) if array.dtype.kind == "f" else array


def place(plan: Plan, tree: Any, shared: bool = False) -> Any:
    """Send arrays to the devices. Unless `shared`, their first axis counts a chunk's replicates."""

    def send(array: Any) -> Any:
        array = in_type(plan, array)
        if isinstance(array, Array):
            return array
        if plan.mesh is None:
            # A compiled call takes in a small array faster than `device_put` does.
            # A rehearsal's placeholders have strides of zero, and `device_put` would fill them in.
            return array if _is_small(array) or not any(array.strides) else jax.device_put(array)
        split = () if shared or plan.share_columns else plan.mesh.axis_names
        sharding = NamedSharding(plan.mesh, PartitionSpec(*split))
        return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

    return jax.tree.map(send, tree)


def fetch(tree: Any) -> Any:
    """Bring arrays to the host, and to every host if there are several."""

    def gather(leaf: Any) -> Any:
        if isinstance(leaf, Array) and not leaf.is_fully_addressable:
            return multihost_utils.process_allgather(leaf, tiled=True)
        return leaf

    return jax.device_get(jax.tree.map(gather, tree))


def _in_batch(function: Callable[..., Any], active: Array, replicates: tuple[Any, ...]) -> Any:
    """`vmap`. An inactive replicate may hold anything, so an active one stands in for it."""
    source = jnp.where(active, jnp.arange(len(active)), jnp.argmax(active))
    return jax.vmap(function)(*jax.tree.map(lambda part: part[source], replicates))


def over_replicates(
    kernel: Callable[..., Any],
    static: Hashable,
    mesh: Mesh | None,
    together: int,
    shared: Any,
    active: Array,
    replicates: tuple[Any, ...],
) -> Any:
    """Apply the kernel to the active replicates, so many `together` under `vmap`."""
    # The inner jit lets `eval_shape` and the loop share one trace.
    one = jax.jit(partial(kernel, static))

    def on_device(shared: Any, active: Array, replicates: tuple[Any, ...]) -> Any:
        if len(active) == 1 and mesh is None:
            result = one(shared, *jax.tree.map(lambda part: part[0], replicates))
            return jax.tree.map(lambda part: part[None], result)
        if 1 < together == len(active):
            return _in_batch(partial(one, shared), active, replicates)
        first = jax.tree.map(lambda part: part[0], replicates)
        blank = jax.tree.map(
            lambda out: jnp.zeros((len(active), *out.shape), out.dtype),
            one.eval_shape(shared, *first),
        )
        queue, count = jnp.argsort(~active), jnp.count_nonzero(active)

        def tile(number: Array, results: Any) -> Any:
            at = queue[jnp.minimum(number * together + jnp.arange(together), count - 1)]
            at = at[0] if together == 1 else at
            solve = partial(one, shared) if together == 1 else jax.vmap(partial(one, shared))
            found = solve(*jax.tree.map(lambda part: part[at], replicates))
            return jax.tree.map(lambda old, new: old.at[at].set(new), results, found)

        return lax.fori_loop(0, -(-count // together), tile, blank)

    if mesh is None:
        return on_device(shared, active, replicates)
    split = PartitionSpec(mesh.axis_names)
    # Automatic sharding would make the devices agree at every turn of every loop.
    return jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(PartitionSpec(), split, split),
        out_specs=split,
        check_vma=False,
    )(shared, active, replicates)


def _compiler_options(plan: Plan, rough_sums: bool) -> tuple[tuple[str, Any], ...]:
    if plan.device.platform != "cpu":
        return ()
    # XLA leaves half of an AVX-512 register idle unless told otherwise.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    # It cuts a program into 32 parts to compile, at a cost for each that spare cores must repay.
    options["xla_cpu_parallel_codegen_split_count"] = min(2 * host.cores(), 32)
    # It compiles a small loop as one function, in which products are not vectorised.
    passes = ["small-while-loop-hoisting"]
    if rough_sums:
        # It takes a sum out of the loop that makes its terms, to add them up in a tree.
        passes.append("tree_reduction_rewriter")
    if rough_sums and not plan.stepwise:
        # It hands sums to a library, which needs no compiling but has their terms written out.
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    small = plan.p <= plan.schedule.dense_up_to
    if small or plan.threads > 1 or plan.fold_threads == host.cores():
        # Sharing out an operation would only add waiting: it is small, or every core has work.
        options["xla_cpu_multi_thread_eigen"] = False
        passes.append("cpu-parallel-task-assigner")
    options["xla_disable_hlo_passes"] = ",".join(passes)
    return tuple(options.items())


@contextmanager
def running(plan: Plan) -> Iterator[None]:
    """Make the plan's precision, device and schedule this thread's defaults."""
    with (
        jax.enable_x64(plan.dtype == "float64"),
        jax.default_device(plan.device),
        scheduled(plan.schedule),
    ):
        yield


def _together(plan: Plan, active: NDArray[np.bool_]) -> int:
    """How many of a device's replicates go under one `vmap`: all, or a few if few are active."""
    each = plan.size // plan.shards
    if plan.sequential:
        return 1
    few = -(-each // REMAINDER)
    return few if active.reshape(plan.shards, each).sum(axis=1).max() <= 2 * few else each


def _is_small(array: Any) -> bool:
    """Whether it holds no more than a vector for each replicate."""
    return bool(array.ndim <= 2)


def _choose(_: None, shared: None, mask: Array, new: Array, old: Array) -> Array:
    return jnp.where(mask, new, old)


@dataclass(frozen=True)
class Chunk:
    """Runs kernels over a chunk's replicates. Matrices stay on the devices, and the rest is NumPy.

    Attributes:
        active: The replicates to work on.
        shared: What every kernel is given after its static argument.
        rehearsing: Kernels only start to compile, side by side, and their results are ones.
        lasting: Their programs may be kept on disk. One that holds a user's code may not.
        rough_sums: Their long sums may lose a few digits, which is faster on a CPU.
    """

    plan: Plan
    active: NDArray[np.bool_]
    shared: Any = None
    rehearsing: bool = False
    lasting: bool = True
    rough_sums: bool = False

    def only(self, mask: NDArray[np.bool_]) -> "Chunk":
        return replace(self, active=self.active & mask)

    def program(
        self, function: Callable[..., Any], static: tuple[Hashable, ...], like: tuple[Any, ...]
    ) -> Callable[..., Any]:
        """`function`, after its static arguments, compiled for arguments of these shapes."""
        host.stop_if_abandoned()
        device = self.plan.device if self.plan.mesh is None else None
        options = _compiler_options(self.plan, self.rough_sums)
        return programs.find(function, static, like, device, options, self.rehearsing, self.lasting)

    def launch(self, kernel: Callable[..., Any], static: Hashable, *each: Any) -> Any:
        """`kernel(static, shared, *arguments)` for each active replicate."""
        how = kernel, static, self.plan.replicate_mesh, _together(self.plan, self.active)
        arguments = self.shared, *place(self.plan, (self.active, each))
        return self.program(over_replicates, how, arguments)(*arguments)

    def stage(self, stage: Callable[..., Any], static: Hashable, *arguments: Any) -> Any:
        return self(as_kernel(stage), (static, self.plan.vectorise), *arguments)

    def __call__(self, kernel: Callable[..., Any], static: Hashable, *arguments: Any) -> Any:
        """`launch`, and bring the small results to the host."""
        result = self.launch(kernel, static, *arguments)
        leaves, structure = jax.tree.flatten(result)
        small = iter(fetch([leaf for leaf in leaves if _is_small(leaf)]))
        return jax.tree.unflatten(structure, [next(small) if _is_small(x) else x for x in leaves])

    def where(self, mask: Any, new: Any, old: Any) -> Any:
        """The replicates of `new` where the mask holds, and of `old` elsewhere."""
        if mask[self.active].all():
            return new
        if not mask[self.active].any():
            return old

        def choose(new: Any, old: Any) -> Any:
            if _is_small(new) or self.plan.shares_memory:
                return np.where(mask, np.asarray(new).T, np.asarray(old).T).T
            return Chunk(self.plan, np.ones_like(mask)).launch(_choose, None, mask, new, old)

        return jax.tree.map(choose, new, old)

    def when(self, mask: Any, compute: Callable[["Chunk"], Any], otherwise: Any) -> Any:
        """`compute`, for those replicates alone where the mask holds."""
        some = self.only(mask)
        return self.where(some.active, compute(some), otherwise) if some.active.any() else otherwise

    def repeat(self, step: Callable[..., tuple[Any, Any]], first: Any) -> Any:
        """Apply `step` to a task and the last result, for the replicates where `task.wanted`."""
        task, result = first, None
        while (wanted := task.wanted & self.active).any():
            task, result = step(self.only(wanted), task._replace(wanted=wanted), result)
        return result
