"""An estimate of what the paper's 1,200 fits would cost on an H100. Nothing here is timed on one.

The job runs on the CPU under the accelerator's schedule, which counts the turns of every loop. The
same programs are compiled for an H100, and each kernel is priced by its bytes and its arithmetic.
The host's own work is timed, with each program's results played back. Nothing is taken to overlap.

With a copy of release 0.1.0's `sgm_jax` first on the path, that release is priced in the same way.
"""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from threading import Lock
from typing import Any
from unittest import mock

import jax
import numpy as np
import typer

from bench import problems
from bench.h100 import Block, Kernel, blocks_of, compile_for_h100
from bench.timing import Report, describe_machine
from bench.turns import labelled
from sgm_jax import fit_covariance, simulate
from sgm_jax.study.models import SETTINGS

PAPER_REPLICATES = 100
# The memory's bandwidth, and that of a copy between the host and the device.
BYTES_PER_SECOND, COPIED_PER_SECOND = 3e12, 25e9
# Products: the data sheet's rate in float32, and three fifths of its rate on tensor cores.
# The rates of the batched factorisations, and the latencies below, are guesses.
FLOPS = {"f32": 67e12, "f64": 67e12, "bf16": 600e12, "trsm": 10e12, "syev": 0.4e12}
OTHER_FLOPS = 2e12
# Seconds to start a kernel and a factorisation; to tell the host a condition; and to hand over an
# argument or a result.
KERNEL, FACTORISATION, CONDITION, ARRAY = 2e-6, 500e-6, 15e-6, 5e-6
# The cores of a machine with an H100, which share the host's work on whole matrices.
HOST_CORES = 16


def _work(kernel: Kernel) -> float:
    arithmetic = kernel.flops / FLOPS.get(kernel.unit, OTHER_FLOPS)
    return max(kernel.bytes / BYTES_PER_SECOND, arithmetic)


def _latency(kernel: Kernel) -> float:
    return KERNEL if re.fullmatch(r"|b?f\d+|s\d+", kernel.unit) else FACTORISATION


def price(block: Block, runs: float, turns: Counter, name: str) -> Iterator[dict[str, Any]]:
    """A line for a block that ran so many times, and for each block inside it."""
    waits = 0.0
    for control, blocks in block.nested:
        known = re.search(r'known_trip_count":\{"n":"(\d+)', control.attributes)
        site = re.search(r'site_(\d+)_/(while|cond)"', control.attributes)
        if known or control.operation == "call":
            times = [runs * int(known[1]) if known else runs] * len(blocks)
        elif control.operation == "while":
            times = [turns[int(site[1]), 0] + runs, turns[int(site[1]), 0]]
            waits += times[0]
        else:
            times = [turns[int(site[1]), branch] for branch in range(len(blocks))]
            times = times[::-1] if "true_computation" in control.attributes else times
            waits += runs
        for inner, count in zip(blocks, times, strict=True):
            yield from price(inner, count, turns, f"{name}/{site[1] if site else ''}")
    yield {
        "block": name,
        "turns": runs,
        "kernels": len(block.kernels),
        "MB": sum(kernel.bytes for kernel in block.kernels) / 1e6,
        "GFLOP": sum(kernel.flops for kernel in block.kernels) / 1e9,
        "work": runs * sum(map(_work, block.kernels)),
        "waits": runs * sum(map(_latency, block.kernels)) + waits * CONDITION,
    }


class Ledger:
    """Stands between the driver and its compiled programs."""

    def __init__(self) -> None:
        self.programs: dict[Any, tuple[Callable[..., Any], Block, Counter]] = {}
        self.lock = Lock()
        self.start()

    def start(self) -> None:
        self.lines: list[dict[str, Any]] = []
        self.results: list[tuple[Any, Any]] = []
        self.replaying, self.copied, self.shared = False, 0, 0.0

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        static, (leaves, structure) = arguments[:4], jax.tree.flatten(arguments[4:])
        key = static, structure, *((np.shape(leaf), leaf.dtype) for leaf in leaves)
        named = static[1] if callable(static[1]) else static[0]
        name = getattr(named, "__name__", "").strip("_")
        with self.lock:
            if self.replaying:
                return self.play_back(name, len(arguments[5]))
            if key not in self.programs:
                traced = jax.make_jaxpr(partial(function, *static), return_shape=True)
                (program, shapes), turns = traced(*arguments[4:]), Counter()
                counting = jax.jit(labelled(program, turns))
                blocks = blocks_of(compile_for_h100(labelled(program, None), *leaves))
                self.programs[key] = counting, jax.tree.structure(shapes), blocks, turns
            counting, structure, blocks, turns = self.programs[key]
            turns.clear()
            result = jax.block_until_ready(jax.tree.unflatten(structure, counting(*leaves)))
            jax.effects_barrier()
            self.lines += price(blocks, 1, turns, name)
            self.lines[-1]["waits"] += ARRAY * (len(leaves) + structure.num_leaves)
            self.results.append((name, {0: result}))
            return result

    def play_back(self, name: str, size: int) -> Any:
        """The next recorded result of a kernel, repeated to fill a chunk of this size."""
        _, sizes = self.results.pop([own for own, _ in self.results].index(name))
        if size not in sizes:
            sizes[size] = jax.tree.map(lambda x: x[np.arange(size) % len(x)], sizes[0])
        return sizes[size]

    def stand_in(self, function: Callable[..., Any], static: Any, *_: Any) -> Any:
        return partial(self.run, function, *static)

    def copying(self, copy: Callable[..., Any], tree: Any, *arguments: Any) -> Any:
        if not self.replaying:
            self.copied += sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree))
        return copy(tree, *arguments)

    def on_cores(self, function: Callable[[Any], Any], parts: Any) -> list[Any]:
        start = time.perf_counter()
        results = list(map(function, parts))
        self.shared += (time.perf_counter() - start) * (1 - 1 / len(parts))
        return results

    @contextmanager
    def in_place(self, share: float) -> Iterator[None]:
        with ExitStack() as stack:

            def patch(name: str, value: Any) -> None:
                stack.enter_context(mock.patch(name, value))

            if find_spec("sgm_jax.runtime"):
                from sgm_jax.solver.schedule import ACCELERATOR, scheduled

                # A smaller batch is cut down as the whole one would be.
                saturation = share * ACCELERATOR.saturation
                stack.enter_context(scheduled(ACCELERATOR._replace(saturation=saturation)))
                patch("sgm_jax.runtime.programs.find", self.stand_in)
                patch("sgm_jax.runtime.programs.first_visit", lambda _: False)
                patch("sgm_jax.runtime.host.cores", lambda: HOST_CORES)
                patch("sgm_jax.runtime.host.on_cores", self.on_cores)
            else:
                from sgm_jax.driver import devices

                patch("jax.default_backend", lambda: "gpu")
                compiled = partial(self.run, devices._over_members)
                patch("sgm_jax.driver.devices._compiled", lambda *_: compiled)
            patch("jax.device_put", partial(self.copying, jax.device_put))
            patch("jax.device_get", partial(self.copying, jax.device_get))
            yield

    def account(self, job: Callable[[int], Any], replicates: int) -> dict[str, float]:
        """Milliseconds for 100 replicates. If fewer are run, their bytes and sums are scaled up."""
        self.start()
        scale = PAPER_REPLICATES / replicates
        with self.in_place(1 / scale):
            job(replicates)
            results, self.replaying, times = self.results, True, []
            for _ in range(4):
                self.results, self.shared, start = list(results), 0.0, time.perf_counter()
                job(PAPER_REPLICATES)
                times.append(time.perf_counter() - start - self.shared)
        seconds = {
            "kernels": scale * sum(line["work"] for line in self.lines),
            "waits": sum(line["waits"] for line in self.lines),
            "copies": scale * self.copied / COPIED_PER_SECOND,
            "host": min(times),
        }
        return {name: 1e3 * value for name, value in seconds.items()}


def _fit(cov: np.ndarray, n: int, validation: np.ndarray, count: int) -> np.ndarray:
    return fit_covariance(cov[:count], n, validation=validation[:count]).precision


def _study(model: int, n: int, p: int, count: int) -> Any:
    return simulate(model, n, p, replicates=count)


def main(
    large: int = 16,
    setting: list[int] | None = None,
    study: bool = True,
    loops: bool = False,
) -> None:
    """LARGE is the number of replicates that are run at p=500.

    SETTING counts the paper's twelve from 0. LOOPS lists each block that costs 1% or more.
    """
    describe_machine()
    print("Estimated milliseconds on an H100, for 100 replicates.")
    ledger, report = Ledger(), Report()
    for model, n, p in (SETTINGS[number] for number in setting or range(len(SETTINGS))):
        replicates = PAPER_REPLICATES if p == 100 else large
        drawn = problems.replicates(model, n, p, replicates)[:2]
        cov, validation = (np.resize(part, (PAPER_REPLICATES, p, p)) for part in drawn)
        jobs = {"fit_covariance": partial(_fit, cov, n, validation)}
        if study:
            jobs["study"] = partial(_study, model, n, p)
        for name, job in jobs.items():
            times = ledger.account(job, replicates)
            total = sum(times.values())
            report.add({"job": name, "model": model, "n": n, "p": p, **times, "total": total})
            details = Report()
            for line in ledger.lines if loops else ():
                work, waits = 1e3 * line["work"] * PAPER_REPLICATES / replicates, line["waits"]
                if work + 1e3 * waits > total / 100:
                    details.add(line | {"work": work, "waits": 1e3 * waits})
    print("\nEstimated seconds in all:")
    print(report.table.drop(columns=["model", "n", "p"]).groupby("job").sum().div(1e3).round(3))


if __name__ == "__main__":
    typer.run(main)
