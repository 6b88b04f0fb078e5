"""Choose the operator, the widths, the precision and the chunks for a job, or refuse it."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh

from sgm_jax.checks import require_count, require_one_of, require_size
from sgm_jax.runtime import host, sizes
from sgm_jax.solver.schedule import CPU, CPU_BATCH, CPU_LONE, LANES, Schedule, for_platform

# Above this p, a wide table is solved from its rows.
FORM_UP_TO = 2500
# A block's position in a p x p matrix is an int32.
LARGEST_FORMED = math.isqrt(2**31 - 1)
# A tuned column has fewer entries than the sample has rows, and seldom more than the second number.
NARROW, WIDE = 128, 256
# A replicate that needs more gets twice as many, up to this.
WIDEST = 1024
# Each retry also quadruples the room of a symmetric pattern, and this many fill `NARROW`.
MOST_RETRIES = 3
# Up to this p, one solve is too small to keep a core busy, and a replicate's folds go together.
VECTORISE_UP_TO = 24
# Below this p, a fold takes less time to solve than to launch, so all folds go in one program.
FOLDS_APART_FROM = 64
# A tolerance below this is out of float32's reach.
FLOAT32_TOL = 1e-5
# If a job needs several chunks on an accelerator, one is prepared while the other is solved.
CHUNKS_ON_ACCELERATOR = 2
# The share of the host's memory that a job plans for, and of the pool that JAX keeps on a device.
HOST_SHARE, POOL_SHARE = 0.7, 0.9
# Up to this many replicates, compiling takes longer than the padding that can save it.
FEW_REPLICATES = 4
# Beyond this p even a lone table takes longer to solve than to compile.
COMPILE_BOUND_UP_TO = 2000
# For each column, eight blocks of 256 in both covariances and in the rough copy.
PATTERN_ENTRIES = 5120
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# A CPU solves a chunk's replicates in turn. A larger chunk only touches more fresh memory.
CPU_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class Compute:
    """How to compute. This changes no result beyond the tolerance, but see `docs/scale.md`.

    Attributes:
        solver: "dense", "working-set", or "data", which never forms a p x p array. By default,
            whichever suits the size and the device.
        dtype: "float32" or "float64". By default float32, and float64 for replicates that need it.
        chunk_size: The most replicates to hold on the devices in one call.
        memory: The bytes that may be used on each device. By default, most of what it has.
        devices: The devices to share the work among. By default, all of `jax.devices()`.
        progress: Show a progress bar. By default, on a terminal, once the work has taken a while.

    >>> Compute(solver="dense").solver
    'dense'
    """

    solver: str | None = None
    dtype: str | None = None
    chunk_size: int | None = None
    memory: float | None = None
    devices: Sequence[Any] | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        require_one_of("solver", self.solver, (None, "dense", "working-set", "data"))
        require_one_of("dtype", self.dtype, (None, "float32", "float64"))
        require_size("memory", self.memory, positive=True)
        if self.chunk_size is not None:
            require_count("chunk_size", self.chunk_size)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """It cannot change, and a device cannot be copied."""
        return self


class Shape(NamedTuple):
    """The size of a job, and what its solvers can do.

    Attributes:
        n: The most rows that a replicate trains on.
        folds: Its splits, and one more that trains on all rows; or 1 with validation data.
        rows: The most that it holds, validation rows included; 0 if it has only covariances.
        method: What is solved: a record of `methods/catalog.py`.
        needs_matrix: What in the job needs a p x p array, if anything does.
        pads: Whether columns of padding leave its results as they are.
        uniform: A replicate is to be computed in the same way, however many others there are.
    """

    replicates: int
    p: int
    n: float
    folds: int
    rows: int
    tol: float
    method: Any
    needs_matrix: str | None
    pads: bool
    uniform: bool = False


@dataclass(frozen=True)
class Plan:
    """How a job is run.

    Attributes:
        schedule: That of the device's platform.
        p, rows: The columns and rows of a replicate, padding included.
        training_rows: For the solver "data": no fold trains on a row beyond these.
        coarse: There are so few replicates that they are padded a good deal, to share programs.
        materialise: Covariances are p x p matrices, not rows.
        width: The slots of a sparse column, or None if all is dense.
        working_sets: Independent columns are solved on working sets, not densely.
        retries: How many times its replicates have run out of room.
        mesh: The devices, if there are several.
        share_columns: The devices share each replicate's columns, not the replicates.
        stepwise: The host steers each replicate's search, which saves most of the compiling.
        fold_threads: How many of that replicate's folds are solved at once.
        threads: How many chunks run at once.
        size: The replicates of a chunk, padding included.
    """

    schedule: Schedule
    p: int
    rows: int
    training_rows: int | None
    coarse: bool
    materialise: bool
    width: int | None
    working_sets: bool
    dtype: str
    vectorise: bool
    device: jax.Device
    mesh: Mesh | None
    share_columns: bool
    stepwise: bool
    fold_threads: int
    retries: int = 0
    threads: int = 1
    size: int = 1

    @property
    def replicate_mesh(self) -> Mesh | None:
        """The devices that share a chunk's replicates, if several do."""
        return None if self.share_columns else self.mesh

    @property
    def shards(self) -> int:
        return 1 if self.replicate_mesh is None else self.replicate_mesh.size

    @property
    def sequential(self) -> bool:
        """Whether a chunk's replicates are solved one after another, not under `vmap`.

        Under `vmap` every loop waits for its slowest replicate. That is the price of filling an
        accelerator with small problems. A CPU, and a working set, is better off without it.
        """
        return self.schedule.sequential or self.working_sets

    @property
    def shares_memory(self) -> bool:
        """Whether NumPy can read the device's arrays where they are."""
        return self.schedule.sequential and self.device.platform == "cpu" and self.mesh is None

    @property
    def helpers(self) -> int:
        """The threads for a chunk's work on the host. On a CPU, each core has its own chunk."""
        return 1 if self.schedule.sequential else host.cores()


def _capacity(compute: Compute, device: jax.Device) -> float:
    if compute.memory is not None:
        return compute.memory
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return POOL_SHARE * limit
    if not hasattr(os, "sysconf"):
        return math.inf
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    granted = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    return HOST_SHARE * (min(memory, int(granted)) if granted.isdigit() else memory)


def bytes_needed(shape: Shape, plan: Plan) -> tuple[float, float]:
    """About what one replicate holds while it waits in a chunk, and while it is being solved."""
    p, folds, method = plan.p, shape.folds, shape.method
    covariance = p * p if plan.materialise else p * plan.rows
    sparse = plan.width is not None and plan.working_sets and method.sparse
    iterate = 3 * p * (plan.width or p) if sparse else p * p
    # Two covariances and a pilot for each fold, the rows, and the results.
    held = folds * (2 * covariance + iterate) + 2 * p * plan.rows + 2 * iterate + covariance
    # The ridged covariances, the search's states and weights, and the solvers' temporaries.
    solving = (folds if plan.vectorise else plan.fold_threads) * method.temporaries * iterate
    # A search that the host steers cannot update its states in place.
    working = folds * (2 * covariance + (9 if plan.stepwise else 5) * iterate) + solving
    if plan.width is not None:
        # A tile's blocks and their positions, or those of every fold's pattern.
        tile = 3 * min(plan.schedule.tile_entries, p * plan.width**2)
        working += tile if plan.working_sets else folds * PATTERN_ENTRIES * p
    item = np.dtype(plan.dtype).itemsize
    return held * item, (held + working) * item


def _solver(shape: Shape, compute: Compute, schedule: Schedule) -> str:
    if compute.solver == "data" and shape.needs_matrix:
        raise ValueError(f'solver "data" forms no p x p array, and {shape.needs_matrix} needs one')
    if compute.solver == "working-set" and not shape.method.quadratic:
        raise ValueError(f'{shape.needs_matrix} has only the solver "dense"')
    if compute.solver is not None:
        return compute.solver
    if not shape.needs_matrix and shape.p > max(FORM_UP_TO, shape.rows):
        return "data"
    narrow = shape.method.quadratic if schedule.gathers else shape.method.columnwise
    return "working-set" if narrow and shape.p > schedule.dense_up_to else "dense"


def make_plan(shape: Shape, compute: Compute) -> Plan:
    host.refuse_fork()
    devices = list(compute.devices or jax.devices())
    if len(platforms := {device.platform for device in devices}) > 1:
        raise ValueError(f"devices must be of one platform, not {' and '.join(sorted(platforms))}")
    schedule = for_platform(devices[0].platform)
    solver, method = _solver(shape, compute, schedule), shape.method
    few = shape.replicates <= FEW_REPLICATES and not shape.uniform
    coarse = few and shape.pads and shape.p <= FORM_UP_TO
    p = sizes.columns(shape.p) if coarse else shape.p
    # Whole vectors are faster, and a column that needs the few slots beyond them is solved again.
    slots = p if p <= 4 * LANES else p - p % LANES
    width: int | None = min(NARROW if shape.n <= NARROW else WIDE, slots)
    if solver == "dense":
        # After a dense pilot, the second stage may still keep to its pattern. That takes longer to
        # compile, which a small table or two do not repay.
        least = CPU.dense_up_to if few else 0
        on_pattern = method.sparse and p > max(schedule.pattern_above, least)
        width = width if on_pattern and compute.solver is None else None
    share_columns = solver != "dense" and method.columnwise and shape.replicates < len(devices)
    several = len(devices) > 1 and (
        shape.replicates > 1 or share_columns or jax.process_count() > 1
    )
    # A CPU must not batch a factorisation: see `factorising`.
    tiny = p <= VECTORISE_UP_TO and method.quadratic
    stepwise = few and schedule == CPU and not several
    if schedule == CPU:
        schedule = CPU_LONE if few and p <= COMPILE_BOUND_UP_TO else CPU_BATCH
    spare_cores = min(host.cores() // shape.replicates, shape.folds) if p >= FOLDS_APART_FROM else 1
    plan = Plan(
        schedule=schedule,
        p=p,
        rows=shape.rows and sizes.rows(shape.rows, p, coarse=coarse and solver != "data"),
        training_rows=sizes.round_up(shape.n, 4) if solver == "data" else None,
        coarse=coarse,
        materialise=solver != "data",
        width=width,
        working_sets=solver != "dense",
        dtype=compute.dtype or ("float64" if shape.tol < FLOAT32_TOL else "float32"),
        vectorise=solver == "dense" and (not schedule.sequential or (tiny and not stepwise)),
        device=next(device for device in devices if device.process_index == jax.process_index()),
        mesh=Mesh(np.array(devices), ("device",)) if several else None,
        share_columns=share_columns and several,
        stepwise=stepwise,
        fold_threads=max(spare_cores, 1) if stepwise else 1,
    )
    if few and bytes_needed(shape, plan)[1] > _capacity(compute, plan.device):
        return make_plan(shape._replace(uniform=True), compute)
    return resize(plan, shape, compute)


def resize(plan: Plan, shape: Shape, compute: Compute) -> Plan:
    """Give the plan the largest chunks that fit."""
    held, peak = bytes_needed(shape, plan)
    capacity = _capacity(compute, plan.device)
    if peak > capacity and plan.fold_threads > 1:
        return resize(replace(plan, fold_threads=plan.fold_threads // 2), shape, compute)
    advice = (
        "pass the rows to fit with method sgm and no penalty factors, which forms no p x p array"
    )
    if peak > capacity:
        raise ValueError(
            f"one replicate with p={shape.p} needs about {peak / 1e9:.3g} GB of memory, and "
            f"{capacity / 1e9:.3g} GB is available: {advice + '; or ' if plan.materialise else ''}"
            "use fewer variables, fewer folds or validation rows, or raise Compute.memory"
        )
    if plan.materialise and plan.p > LARGEST_FORMED:
        raise ValueError(
            f"p is {shape.p}, and a covariance is formed only up to {LARGEST_FORMED}: {advice}"
        )
    threads, shards = 1, plan.shards
    if plan.mesh is None and plan.schedule.sequential:
        threads = int(min(host.cores(), shape.replicates, capacity / peak))
    elif plan.mesh is None and plan.device.platform != "cpu" and shape.replicates * peak > capacity:
        threads = int(min(CHUNKS_ON_ACCELERATOR, capacity / peak))
    each = shape.replicates / threads / shards
    if plan.stepwise:
        size, most = 1, 1.0
    elif plan.schedule.sequential:
        size, most = sizes.round_up(each), min(CPU_CHUNK_BYTES, capacity / threads - peak) / held
    else:
        # Under `vmap` padding is solved too, so there is less of it.
        size, most = sizes.round_up(each, 4), capacity / threads / peak
    size = size if size <= most else 2 ** int(math.log2(max(most, 1)))
    if compute.chunk_size is not None:
        size = min(size, math.ceil(compute.chunk_size / shards))
    return replace(plan, threads=threads, size=size * shards)


def widen(plan: Plan) -> Plan | None:
    """A plan for replicates that outgrew this one's sparse columns, if there is one."""
    if plan.width is None:
        return None
    # A dense step costs p^3, so it comes only once a working set is a quarter of a column.
    if plan.materialise and (plan.p <= 4 * plan.width or not plan.working_sets):
        return replace(plan, width=None, working_sets=False, share_columns=False)
    width = min(2 * plan.width, plan.p, WIDEST)
    more = width > plan.width or plan.retries < MOST_RETRIES
    return replace(plan, width=width, retries=plan.retries + 1) if more else None


def in_float64(plan: Plan, compute: Compute) -> Plan | None:
    """A plan in float64, for replicates that did not converge in float32."""
    free = compute.dtype is None and plan.dtype == "float32" and plan.device.platform != "tpu"
    return replace(plan, dtype="float64") if free else None
