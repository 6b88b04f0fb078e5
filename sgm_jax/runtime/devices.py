"""How a chunk of replicates gets to the devices, is worked on there, and comes back."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from sgm_jax.runtime.plan import Plan
from sgm_jax.solver.schedule import scheduled
from sgm_jax.solver.trees import tree_where


def place(plan: Plan, tree: Any, shared: bool = False) -> Any:
    """Send arrays to the devices. Unless `shared`, their first axis counts a chunk's replicates."""

    def send(array: Any) -> Any:
        if isinstance(array, Array):
            return array
        array = np.asarray(array)
        array = array.astype(plan.dtype, copy=False) if array.dtype.kind == "f" else array
        if plan.mesh is None:
            # A compiled call takes in a small array faster than `device_put` does.
            return array if _is_small(array) else jax.device_put(array)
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


def _over_replicates(
    kernel: Callable[..., Any],
    static: Hashable,
    mesh: Mesh | None,
    sequential: bool,
    shared: Any,
    active: Array,
    replicates: tuple[Any, ...],
) -> Any:
    # The inner jit lets `eval_shape` and `cond` share one trace.
    one = jax.jit(partial(kernel, static))

    def if_active(shared: Any, replicate: tuple[Array, tuple[Any, ...]]) -> Any:
        active, arguments = replicate
        blank = jax.tree.map(jnp.zeros_like, one.eval_shape(shared, *arguments))
        return lax.cond(active, lambda: one(shared, *arguments), lambda: blank)

    def on_device(shared: Any, active: Array, replicates: tuple[Any, ...]) -> Any:
        if not sequential:
            return jax.vmap(partial(one, shared))(*replicates)
        return lax.map(partial(if_active, shared), (active, replicates))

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


@cache
def _compiled(compile_bound: bool, one_core: bool) -> Any:
    # XLA leaves half of an AVX-512 register idle unless told otherwise.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if compile_bound and jax.__version_info__ < (0, 11):
        # The older CPU code generator compiles twice as fast, into code that is a tenth slower.
        options["xla_cpu_use_fusion_emitters"] = False
    if one_core:
        # Sharing out an operation would only add waiting: it is small, or every core has a chunk.
        options["xla_cpu_multi_thread_eigen"] = False
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return jax.jit(_over_replicates, static_argnums=(0, 1, 2, 3), compiler_options=options)


@contextmanager
def running(plan: Plan) -> Iterator[None]:
    """Make the plan's precision, device and schedule this thread's defaults."""
    with (
        jax.enable_x64(plan.dtype == "float64"),
        jax.default_device(plan.device),
        scheduled(plan.schedule),
    ):
        yield


@cache
def _linear_algebra() -> ThreadpoolController:
    # JAX takes LAPACK from SciPy, which must be loaded to be found.
    import_module("scipy.linalg")
    return ThreadpoolController()


def core_for_each_chunk(plan: Plan) -> AbstractContextManager[Any]:
    """Keep BLAS from spinning on the cores that other chunks are using."""
    return _linear_algebra().limit(limits=1, user_api="blas") if plan.threads > 1 else nullcontext()


def launch(
    plan: Plan, kernel: Callable[..., Any], static: Hashable, shared: Any, active: Any, *each: Any
) -> Any:
    """`kernel(static, shared, *arguments)` for each replicate. An inactive one gets any result."""
    on_cpu = plan.device.platform == "cpu"
    run = _compiled(on_cpu and plan.compile_bound, on_cpu and (plan.threads > 1 or plan.small))
    active, each = place(plan, (active, each))
    return run(kernel, static, plan.replicate_mesh, plan.sequential, shared, active, each)


def _is_small(array: Any) -> bool:
    """Whether it holds no more than a vector for each replicate."""
    return bool(array.ndim <= 2)


@dataclass(frozen=True)
class Chunk:
    """Runs kernels over a chunk's replicates. Matrices stay on the devices, and the rest is NumPy.

    Attributes:
        active: The replicates to work on.
        shared: What every kernel is given after its static argument.
    """

    plan: Plan
    active: NDArray[np.bool_]
    shared: Any = None

    def __call__(self, kernel: Callable[..., Any], static: Hashable, *arguments: Any) -> Any:
        result = launch(self.plan, kernel, static, self.shared, self.active, *arguments)
        leaves, structure = jax.tree.flatten(result)
        small = iter(fetch([leaf for leaf in leaves if _is_small(leaf)]))
        return jax.tree.unflatten(structure, [next(small) if _is_small(x) else x for x in leaves])

    def where(self, mask: Any, new: Any, old: Any) -> Any:
        """The replicates of `new` where the mask holds, and of `old` elsewhere."""
        if mask.all():
            return new
        if not mask.any():
            return old

        def choose(new: Any, old: Any) -> Any:
            if _is_small(new):
                return np.where(mask, new.T, old.T).T
            return jax.jit(tree_where)(place(self.plan, mask), new, old)

        return jax.tree.map(choose, new, old)

    def when(self, mask: Any, compute: Callable[[], Any], otherwise: Any) -> Any:
        return compute() if (mask & self.active).any() else otherwise

    def repeat(self, step: Callable[..., tuple[Any, Any]], first: Any) -> Any:
        """Apply `step` to a task and the last result, for the replicates where `task.wanted`."""
        task, result = first, None
        while (wanted := task.wanted & self.active).any():
            task, result = step(replace(self, active=wanted), task._replace(wanted=wanted), result)
        return result
