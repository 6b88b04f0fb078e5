"""The host's threads: those that run chunks, and those that copy and unpack whole matrices."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import ThreadpoolController

# With fewer entries than this, a thread takes longer to start than to finish.
ENTRIES_FOR_A_THREAD = 2**18
# XLA's CPU backend uses memory that is aligned to this many bytes without copying it.
ALIGNMENT = 64

_worker = threading.local()
# A limit on BLAS for each job that is running. Only the first knows what there was before.
_limits: list[Any] = []
_limits_lock = threading.Lock()


@cache
def _first_process() -> int:
    return os.getpid()


def refuse_fork() -> None:
    """A forked process has JAX's locks but not its threads, and would wait for ever."""
    if os.getpid() != _first_process():
        raise RuntimeError(
            "this process was forked after a fit, and JAX cannot run in it. Pass the tables to fit "
            'as one list, which uses every core, or use multiprocessing.get_context("spawn")'
        )


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shares(items: Sequence[int], entries_each: int, threads: int) -> list[NDArray[np.intp]]:
    """The items in runs, one for each thread that they can keep busy."""
    count = min(threads, len(items), len(items) * entries_each // ENTRIES_FOR_A_THREAD)
    return np.array_split(np.asarray(items, np.intp), max(count, 1))


def on_cores[Part, Result](
    function: Callable[[Part], Result], parts: Sequence[Part]
) -> list[Result]:
    """`map`, with a thread for each part. NumPy lets go of the interpreter while it works."""
    if len(parts) == 1:
        return [function(parts[0])]
    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(function, parts))


def as_completed[Part, Result](
    function: Callable[[Part], Result], parts: Sequence[Part], threads: int
) -> Iterator[tuple[Part, Result]]:
    """Each part with its result, as soon as it is ready. Few results are in memory at a time.

    If the caller is interrupted it does not wait, and the threads end at `stop_if_abandoned`.
    """
    waiting, abandoned = deque(parts), threading.Event()
    running: dict[Future[Result], Part] = {}
    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(_worker, "abandoned", abandoned))
    try:
        while waiting or running:
            while waiting and len(running) < 2 * threads:
                running[pool.submit(function, waiting[0])] = waiting[0]
                waiting.popleft()
            finished = wait(running, return_when=FIRST_COMPLETED).done
            for future in [future for future in running if future in finished]:
                yield running.pop(future), future.result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)


def stop_if_abandoned() -> None:
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


@cache
def _linear_algebra() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def blas_on_one_core() -> Iterator[None]:
    """Keep BLAS from spinning on the cores that other chunks are using. Jobs may overlap."""
    with _limits_lock:
        _limits.append(_linear_algebra().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _limits_lock:
            _limits.pop().restore_original_limits()


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
