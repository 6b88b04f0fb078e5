"""The driver's compiled programs: a bounded number in memory, and more on disk.

A program is found by its function, its static arguments and its shapes, so one that is on disk is
not even traced. JAX's own cache and settings are left alone.
"""

import hashlib
import itertools
import os
import pickle
import platform
import re
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from threading import RLock, get_ident
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled

from sgm_jax.runtime import host, store
from sgm_jax.solver.schedule import scheduled

# A program holds about 10 MB and some hundred memory maps, of which Linux allows 65,530.
MOST_IN_MEMORY = 128
PROCESSOR = Path("/proc/cpuinfo")


def _fingerprint() -> str | None:
    paths = sorted(filter(Path.is_file, Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest() if paths else None


# It is taken on import, as the files may change while their old code runs.
SOURCE = _fingerprint()

# For each key, the program and the shapes of its results.
_programs: OrderedDict[Hashable, tuple[Future[Compiled], Any]] = OrderedDict()
_lock = RLock()
# With a thread for each program, the longest would get only a share of a core, and finish alone.
_compilers = ThreadPoolExecutor(host.cores())


def compiling() -> bool:
    return not all(program.done() for program, _ in list(_programs.values()))


@lru_cache(MOST_IN_MEMORY)
def _visits(job: Hashable) -> Iterator[int]:
    return itertools.count()


def first_visit(job: Hashable) -> bool:
    """Record the job. True unless it has been recorded lately."""
    return next(_visits(job)) == 0


def forget() -> None:
    """Free the programs in memory."""
    with _lock:
        _programs.clear()
        _visits.cache_clear()


@cache
def _origin() -> str:
    """All that decides the machine code, besides a program's own key and JAX's settings."""
    # A cluster's unlike machines may share one home folder.
    described = PROCESSOR.read_text() if PROCESSOR.exists() else ""
    features = re.findall(r"^(?:flags|Features|model name).*", described, re.MULTILINE)[:2]
    versions = jax.__version__, jaxlib.__version__, np.__version__, platform.python_version()
    return repr((SOURCE, versions, platform.machine(), features or platform.node()))


def _name(key: Hashable, device: jax.Device) -> str:
    settings = sorted(item for item in jax.config.values.items() if "cache" not in item[0])
    hardware = device.device_kind, device.client.platform_version, os.environ.get("XLA_FLAGS")
    text = repr((_origin(), settings, hardware, key))
    return hashlib.sha256(re.sub(r" at 0x\w+", "", text).encode()).hexdigest()


@cache
def _load_linear_algebra(device: jax.Device) -> None:
    # JAX binds LAPACK when it first lowers a call to it, and a loaded program was never lowered.
    jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((1, 1), np.float32))


def _load(name: str, device: jax.Device) -> Compiled | None:
    if (content := store.read(name)) is not None:
        _load_linear_algebra(device)
        # An entry that this runtime refuses is compiled again.
        with suppress(RuntimeError, ValueError):
            code, arguments, results = pickle.loads(content)
            load = serialize_executable.deserialize_and_load
            return load(code, arguments, results, device.client, [device])
    return None


@cache
def _missed_in_jax_cache() -> set[int]:
    """The threads whose last program was not found in JAX's own cache."""
    threads: set[int] = set()
    jax.monitoring.register_event_listener(
        lambda event, **_: threads.add(get_ident()) if event.endswith("cache_misses") else None
    )
    return threads


def _compile(
    lowered: jax.stages.Lowered, options: Any, name: str | None, program: Future[Compiled]
) -> None:
    try:
        # A program that came from JAX's own cache would be serialised without its machine code.
        missed = _missed_in_jax_cache() if jax.config.values["jax_compilation_cache_dir"] else None
        (missed or set()).discard(get_ident())
        compiled = lowered.compile(dict(options))
        if name is not None and store.folder() and (missed is None or get_ident() in missed):
            # Not every platform can serialise a program, and none that calls back into Python.
            with suppress(RuntimeError, ValueError, pickle.PicklingError):
                store.write(name, pickle.dumps(serialize_executable.serialize(compiled)))
        program.set_result(compiled)
    except BaseException as error:
        program.set_exception(error)


def find(
    function: Callable[..., Any],
    static: tuple[Hashable, ...],
    arguments: tuple[Any, ...],
    device: jax.Device | None,
    options: tuple[tuple[str, Any], ...] = (),
    rehearse: bool = False,
    lasting: bool = True,
) -> Callable[..., Any]:
    """`function` after its static arguments, compiled for these others with XLA's `options`.

    Args:
        device: Where it runs. None is for several devices, whose programs are not kept on disk.
        rehearse: Only start to compile it, and let it return ones in the shapes of its results.
        lasting: It may be kept on disk.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    shardings = None if device else tuple(getattr(leaf, "sharding", None) for leaf in leaves)
    draws = jax.default_prng_impl.value, jax.threefry_partitionable.value
    context = jax.enable_x64.value, draws, scheduled.value, device, shardings
    key = function, static, structure, shapes, options, context
    with _lock:
        if key not in _programs:
            program: Future[Compiled] = Future()
            name = _name(key, device) if device and SOURCE and lasting else None
            if name and (loaded := _load(name, device)) is not None:
                program.set_result(loaded)
                _programs[key] = program, loaded.out_info
            else:
                with jax.default_device(device):
                    lowered = jax.jit(partial(function, *static)).lower(*arguments)
                _compilers.submit(_compile, lowered, options, name, program)
                _programs[key] = program, lowered.out_info
        _programs.move_to_end(key)
        program, results = _programs[key]
        while len(_programs) > MOST_IN_MEMORY:
            _programs.popitem(last=False)
    if rehearse:
        ones = jax.tree.map(lambda out: np.broadcast_to(np.ones((), out.dtype), out.shape), results)
        return lambda *_: ones
    if program.exception() is not None:
        # A compiler that ran out of memory may succeed later.
        with _lock:
            _programs.pop(key, None)
    return program.result()
