"""Where a warm call's time goes: by the driver's stages, and by the device's kernels."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from bench.timing import once
from sgm_jax.runtime import devices, programs

KERNELS_SHOWN = 14


def stages(call: Callable[[], Any]) -> dict[str, float]:
    """Milliseconds, with a wait after each program and copy. The rest is the host's own work."""
    spent: Counter[str] = Counter()

    def clocked(function: Callable[..., Any], name: Callable[..., str]) -> Callable[..., Any]:
        def run(*arguments: Any, **options: Any) -> Any:
            seconds, result = once(lambda: function(*arguments, **options))
            spent[name(*arguments)] += 1e3 * seconds
            return result

        return run

    watched = (
        (devices, "place", lambda *_: "to the device"),
        (devices, "fetch", lambda *_: "to the host"),
    )
    find = programs.find

    def found(function: Any, static: Any, *arguments: Any) -> Callable[..., Any]:
        kernel = static[0] if function is devices.over_replicates else function
        return clocked(find(function, static, *arguments), lambda *_: kernel.__name__)

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(programs, "find", found))
        for module, function, name in watched:
            timer = clocked(getattr(module, function), name)
            patches.enter_context(mock.patch.object(module, function, timer))
        total = 1e3 * once(call)[0]
    return {name: round(ms, 1) for name, ms in spent.items()} | {
        "host": round(total - spent.total(), 1)
    }


def kernels(call: Callable[[], Any], shown: int = KERNELS_SHOWN) -> str:
    """How busy the accelerator was, and with what."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = options.host_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            start = time.perf_counter()
            call()
            wall = 1e3 * (time.perf_counter() - start)
        (file,) = Path(folder).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(file)).planes
    spent: Counter[str] = Counter()
    launches: Counter[str] = Counter()
    for plane in (plane for plane in planes if plane.name.startswith("/device")):
        for line in (line for line in plane.lines if line.name.startswith("Stream")):
            for event in line.events:
                spent[event.name[:70]] += event.duration_ns / 1e6
                launches[event.name[:70]] += 1
    head = (
        f"{launches.total()} launches kept the device busy for {spent.total():.1f} of {wall:.1f} ms"
    )
    rows = (f"{ms:8.2f} ms {launches[name]:6} x {name}" for name, ms in spent.most_common(shown))
    return "\n".join([head, *rows])
