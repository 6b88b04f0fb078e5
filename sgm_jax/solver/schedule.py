"""How to run on a platform: one value, which the kernels read while they are traced."""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

# One AVX-512 register of float32, and half a GPU's warp.
LANES = 16


class Schedule(NamedTuple):
    """The choices that change the speed of a solve, and not its result.

    Attributes:
        sequential: Independent problems are taken one after another, not under `vmap`.
        gathers: A sparse product reads only the rows that it needs, and is not a dense one.
        skips_slots: Other work on sparse columns loops over their slots, to skip the unused.
        decomposes: An eigendecomposition is cheaper than the products that can stand for it.
        rough: The type in which float32 steps keep their moves and multiply them, or None.
        steps_per_check: The steps between two tests of a loop's condition.
        unroll: The steps in a loop's body. With two, moves swap places without being copied.
        saturation: A batch with more entries than this is cut down as its members finish.
        sheds_above: Beyond this p, the last of a dense pilot's columns go on without the others.
        tile_entries, tile_columns: The most entries and columns to work on at once.
        widths: Those of a working set's tiles, below its own. Each is compiled.
        dense_up_to: The largest p at which dense products are faster than working sets.
        pattern_above: Beyond this p, the second stage keeps to the pilot's pattern.
    """

    sequential: bool
    gathers: bool
    skips_slots: bool
    decomposes: bool
    rough: str | None
    steps_per_check: int
    unroll: int
    saturation: float
    sheds_above: int
    tile_entries: int
    tile_columns: int
    widths: tuple[int, ...]
    dense_up_to: int
    pattern_above: int


# Measured. A tile stays in one core's cache.
CPU = Schedule(
    sequential=True,
    gathers=True,
    skips_slots=True,
    decomposes=True,
    rough=None,
    steps_per_check=2,
    unroll=1,
    saturation=math.inf,
    sheds_above=80,
    tile_entries=2**17,
    tile_columns=64,
    widths=(32, 64, 128, 256, 512),
    dense_up_to=160,
    pattern_above=64,
)
# A batch repays the compiling of more loops, which save it a tenth. A lone table does not.
CPU_BATCH = CPU._replace(widths=(16, 32, 48, 80, 128, 256, 512))
CPU_LONE = CPU._replace(skips_slots=False, sheds_above=160, widths=(48, 112, 256, 512))
# Not measured: `bench.ledger` chose these, and `bench.gpu` times each both ways. A tile fills the
# device, and each test of a condition waits for the host.
ACCELERATOR = Schedule(
    sequential=False,
    gathers=False,
    skips_slots=False,
    decomposes=False,
    rough="bfloat16",
    steps_per_check=4,
    unroll=2,
    saturation=2**23,
    sheds_above=160,
    tile_entries=2**25,
    tile_columns=2**25,
    widths=(32, 64, 128, 256, 512),
    dense_up_to=1500,
    pattern_above=160,
)

# `with scheduled(CPU):` sets the schedule of all that is traced inside. It is part of jit's key.
scheduled = jax.make_user_context(None)


def for_platform(platform: str) -> Schedule:
    schedule: Schedule = scheduled.value or (CPU if platform == "cpu" else ACCELERATOR)
    return schedule


def current() -> Schedule:
    """Outside `scheduled` there are only set-up and derivatives, which any schedule serves."""
    schedule: Schedule = scheduled.value or CPU
    return schedule


def on_any_platform[**Arguments, Result](
    solve: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Trace `solve` under both schedules, and let the platform that it is lowered for pick one."""

    @wraps(solve)
    def choose(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        def under(schedule: Schedule) -> Result:
            with scheduled(schedule):
                return solve(*arguments, **options)

        if scheduled.value is not None:
            return under(scheduled.value)
        result: Result = lax.platform_dependent(
            cpu=partial(under, CPU), default=partial(under, ACCELERATOR)
        )
        return result

    return choose


def unfused(values: Array) -> Array:
    """The same values, written out before they are used.

    XLA's CPU backend fuses the making of an operand into each gather and scatter that reads it,
    and then vectorises neither. It drops `lax.optimization_barrier` before it fuses.
    """
    if scheduled.value is None or not scheduled.value.gathers:
        return values
    # A loop whose condition is never true.
    return lax.while_loop(lambda values: jnp.abs(values.ravel()[0]) < 0, jnp.negative, values)
