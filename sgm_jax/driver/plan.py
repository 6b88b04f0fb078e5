"""Choose the operator, the widths, the precision and the chunks for a job, or refuse it."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from sgm_jax.driver.settings import Compute, Settings
from sgm_jax.solver.backend import on_cpu

# The largest p at which dense products are faster than working sets. The CPU's is measured.
DENSE_UP_TO_ON_CPU, DENSE_UP_TO_ON_ACCELERATOR = 160, 1500
# Above this p, a wide table is solved from its rows.
FORM_UP_TO = 2500
# A block's position in a p x p matrix is an int32.
LARGEST_FORMED = math.isqrt(2**31 - 1)
# A tuned column has fewer entries than the sample has rows, and seldom more than the second number.
NARROW, WIDE = 128, 256
# A replicate that needs more gets twice as many, up to this.
WIDEST = 1024
# Up to this p, one solve is too small to keep a core busy, and a replicate's folds go together.
VECTORISE_UP_TO = 24
BRIEF_UP_TO = 1000
# A tolerance below this is out of float32's reach.
FLOAT32_TOL = 1e-5
# The share of a device's memory that a job plans for.
MEMORY_SHARE = 0.7
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# A CPU solves a chunk's members in turn. A larger chunk than this only touches more fresh memory.
CPU_CHUNK_BYTES = 2**24


class Shape(NamedTuple):
    """The size of a job.

    Attributes:
        n: The most rows that a replicate trains on.
        rows: The most that it holds, validation rows included; 0 if it has only covariances.
    """

    replicates: int
    p: int
    n: float
    folds: int
    rows: int = 0
    has_prior: bool = False


@dataclass(frozen=True)
class Plan:
    """How a job is run.

    Attributes:
        form: Covariances are p x p matrices, not rows.
        width: The slots of a working set, or None to solve densely.
        sparse: With a width, no iterate or result is a p x p array.
        mesh: The devices, if there are several.
        share_columns: The devices share each replicate's columns, not the replicates.
        brief: The job is one dense fit, which takes less time to run on a CPU than to compile.
        threads: How many chunks run at once.
        size: The members of a chunk, padding included.
    """

    form: bool
    width: int | None
    sparse: bool
    dtype: str
    vectorise: bool
    device: jax.Device
    mesh: Mesh | None
    share_columns: bool
    brief: bool
    threads: int = 1
    size: int = 1

    @property
    def member_mesh(self) -> Mesh | None:
        """The devices that share a chunk's members, if several do."""
        return None if self.share_columns else self.mesh

    @property
    def sharers(self) -> int:
        return 1 if self.member_mesh is None else self.member_mesh.size

    @property
    def in_turn(self) -> bool:
        """Whether a chunk's members are solved one after another, not under `vmap`.

        Under `vmap` every loop waits for its slowest member. That is the price of filling an
        accelerator with small problems. A CPU, and a working set, is better off without it.
        """
        return on_cpu() or self.width is not None


def _capacity(compute: Compute, device: jax.Device) -> float:
    if compute.memory is not None:
        return compute.memory
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return MEMORY_SHARE * limit
    if not hasattr(os, "sysconf"):
        return math.inf
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    granted = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else ""
    return MEMORY_SHARE * (min(memory, int(granted)) if granted.isdigit() else memory)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def bytes_needed(shape: Shape, plan: Plan) -> tuple[float, float]:
    """About what one replicate holds while it waits in a chunk, and while it is being solved."""
    p, folds = shape.p, shape.folds
    covariance = p * p if plan.form else p * shape.rows
    iterate = 3 * p * plan.width if plan.width is not None and plan.sparse else p * p
    # Two covariances and a pilot for each fold, the rows, and the results.
    held = folds * (2 * covariance + iterate) + 2 * p * shape.rows + 2 * iterate + covariance
    # The ridged covariances, the search's states and weights, and one solver's temporaries.
    working = (
        folds * (2 * covariance + 5 * iterate) + (folds if plan.vectorise else 1) * 10 * iterate
    )
    item = np.dtype(plan.dtype).itemsize
    return held * item, (held + working) * item


def _solver(shape: Shape, settings: Settings, compute: Compute) -> str:
    method = settings.estimator
    obstacles = {
        f"method {settings.method}": not method.scales,
        "a covariance as input": shape.rows == 0,
        f"transform {settings.transform}": settings.transform in ("spearman", "kendall"),
        f"criterion {settings.criterion}": settings.rule.rows != "folds",
        "a prior": shape.has_prior,
    }
    obstacle = next((name for name, applies in obstacles.items() if applies), None)
    if compute.solver == "data" and obstacle:
        raise ValueError(f'solver "data" forms no p x p array, and {obstacle} needs one')
    if compute.solver == "working-set" and not method.quadratic:
        raise ValueError(f'method {settings.method} has only the solver "dense"')
    if compute.solver is not None:
        return compute.solver
    if not obstacle and shape.p > max(FORM_UP_TO, shape.rows):
        return "data"
    if on_cpu():
        narrow = method.quadratic and shape.p > DENSE_UP_TO_ON_CPU
    else:
        narrow = method.gathers and shape.p > DENSE_UP_TO_ON_ACCELERATOR
    return "working-set" if narrow else "dense"


def make_plan(shape: Shape, settings: Settings, compute: Compute) -> Plan:
    solver, method = _solver(shape, settings, compute), settings.estimator
    devices = list(compute.devices or jax.devices())
    if other := {device.platform for device in devices} - {jax.devices()[0].platform}:
        raise ValueError(
            f"devices must be on JAX's default platform; set JAX_PLATFORMS={other.pop()}"
        )
    width = None if solver == "dense" else min(NARROW if shape.n <= NARROW else WIDE, shape.p)
    share_columns = width is not None and method.gathers and shape.replicates < len(devices)
    several = len(devices) > 1 and (
        shape.replicates > 1 or share_columns or jax.process_count() > 1
    )
    # A CPU must not batch a factorisation: see `map_factorising`.
    tiny = shape.p <= VECTORISE_UP_TO and method.quadratic
    plan = Plan(
        form=solver != "data",
        width=width,
        sparse=method.scales,
        dtype=compute.dtype or ("float64" if settings.tol < FLOAT32_TOL else "float32"),
        vectorise=width is None and (not on_cpu() or tiny),
        device=next(device for device in devices if device.process_index == jax.process_index()),
        mesh=Mesh(np.array(devices), ("device",)) if several else None,
        share_columns=share_columns and several,
        brief=on_cpu() and shape.replicates == 1 and width is None and shape.p <= BRIEF_UP_TO,
    )
    return resize(plan, shape, compute)


def resize(plan: Plan, shape: Shape, compute: Compute) -> Plan:
    """Give the plan the largest chunks that fit."""
    held, peak = bytes_needed(shape, plan)
    capacity = _capacity(compute, plan.device)
    advice = "pass the rows to fit with method sgm and no prior, which forms no p x p array"
    if peak > capacity:
        raise ValueError(
            f"one replicate with p={shape.p} needs about {peak / 1e9:.3g} GB of memory, and "
            f"{capacity / 1e9:.3g} GB is available: {advice + '; or ' if plan.form else ''}"
            "use fewer variables, fewer folds or validation rows, or raise Compute.memory"
        )
    if plan.form and shape.p > LARGEST_FORMED:
        raise ValueError(
            f"p is {shape.p}, and a covariance is formed only up to {LARGEST_FORMED}: {advice}"
        )
    threads, sharers = 1, plan.sharers
    if plan.mesh is None:
        # On an accelerator, a second thread prepares one chunk while the other is solved.
        threads = int(min(_cores() if on_cpu() else 2, shape.replicates, capacity / peak))
    if on_cpu():
        most = min(CPU_CHUNK_BYTES, capacity / threads - peak) / held
    else:
        most = capacity / threads / peak
    each = math.ceil(shape.replicates / threads / sharers)
    # Powers of two keep the number of compiled shapes small.
    size = min(2 ** math.ceil(math.log2(each)), 2 ** int(math.log2(max(most, 1))))
    if compute.chunk_size is not None:
        size = min(size, math.ceil(compute.chunk_size / sharers))
    return replace(plan, threads=threads, size=size * sharers)


def widen(plan: Plan, p: int) -> Plan | None:
    """A plan for replicates that outgrew this one's working sets, if there is one."""
    if plan.width is None:
        return None
    # A dense step costs p^3, so it comes only once a working set is a quarter of a column.
    if plan.form and p <= 4 * plan.width:
        return replace(plan, width=None, share_columns=False)
    return replace(plan, width=min(2 * plan.width, p)) if plan.width < min(p, WIDEST) else None


def sharpen(plan: Plan, compute: Compute) -> Plan | None:
    """A plan in float64, for replicates that did not converge in float32."""
    free = compute.dtype is None and plan.dtype == "float32" and plan.device.platform != "tpu"
    return replace(plan, dtype="float64") if free else None
