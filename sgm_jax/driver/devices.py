"""How a chunk gets to the devices and back: `place`, `launch` and `fetch`."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from threadpoolctl import ThreadpoolController

from sgm_jax.driver.plan import Plan
from sgm_jax.solver.backend import on_cpu
from sgm_jax.solver.trees import either


def place(plan: Plan, tree: Any, shared: bool = False) -> Any:
    """Send arrays to the devices. Unless `shared`, their first axis counts a chunk's members."""

    def send(array: Any) -> Any:
        array = np.asarray(array)
        array = array.astype(plan.dtype, copy=False) if array.dtype.kind == "f" else array
        if plan.mesh is None:
            # A compiled call takes in a short vector faster than `device_put` does.
            return array if array.ndim < 2 else jax.device_put(array)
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


def _over_members(
    kernel: Callable[..., Any],
    static: Hashable,
    mesh: Mesh | None,
    in_turn: bool,
    shared: Any,
    active: Array,
    members: tuple[Any, ...],
) -> Any:
    # The inner jit lets `eval_shape` and `cond` share one trace.
    one = jax.jit(partial(kernel, static))

    def if_active(shared: Any, member: tuple[Array, tuple[Any, ...]]) -> Any:
        active, arguments = member
        blank = jax.tree.map(jnp.zeros_like, one.eval_shape(shared, *arguments))
        return lax.cond(active, lambda: one(shared, *arguments), lambda: blank)

    def on_device(shared: Any, active: Array, members: tuple[Any, ...]) -> Any:
        if not in_turn:
            return jax.vmap(partial(one, shared))(*members)
        return lax.map(partial(if_active, shared), (active, members))

    if mesh is None:
        return on_device(shared, active, members)
    split = PartitionSpec(mesh.axis_names)
    # Automatic sharding would make the devices agree at every turn of every loop.
    return jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=(PartitionSpec(), split, split),
        out_specs=split,
        check_vma=False,
    )(shared, active, members)


@cache
def _compiled(brief: bool, one_core: bool) -> Any:
    # XLA leaves half of an AVX-512 register idle unless told otherwise.
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if brief and jax.__version_info__ < (0, 11):
        # The older CPU code generator compiles twice as fast, into code that is a tenth slower.
        options["xla_cpu_use_fusion_emitters"] = False
    if one_core:
        # Every core has a chunk of its own, so sharing out an operation would only add waiting.
        options["xla_cpu_multi_thread_eigen"] = False
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return jax.jit(_over_members, static_argnums=(0, 1, 2, 3), compiler_options=options)


@contextmanager
def running(plan: Plan) -> Iterator[None]:
    """Make the plan's precision and device this thread's defaults."""
    with jax.enable_x64(plan.dtype == "float64"), jax.default_device(plan.device):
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
    plan: Plan,
    kernel: Callable[..., Any],
    static: Hashable,
    shared: Any,
    active: Any,
    *members: Any,
) -> Any:
    """`kernel(static, shared, *member)` for each member. Inactive members' results mean nothing."""
    run = _compiled(plan.brief, on_cpu() and plan.threads > 1)
    return run(kernel, static, plan.member_mesh, plan.in_turn, shared, place(plan, active), members)


def _plain(function: Callable[..., Any], _: None, *member: Any) -> Any:
    return function(*member)


def apply(plan: Plan, function: Callable[..., Any], active: Any, *members: Any) -> Any:
    """`launch`, for a function of a member alone."""
    return launch(plan, _plain, function, None, active, *members)


def merge(plan: Plan, mask: Any, new: Any, old: Any) -> Any:
    """The members of `new` where `mask` holds, and of `old` elsewhere."""
    return jax.jit(either)(place(plan, mask), new, old)
