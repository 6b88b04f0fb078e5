"""Run a batch in chunks, and run again whichever replicates need more room or more digits."""

import gc
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sgm_jax.runtime import devices, host
from sgm_jax.runtime.plan import Compute, Plan, Shape, in_float64, resize, widen
from sgm_jax.runtime.progress import progress_bar
from sgm_jax.runtime.sizes import end_batch, round_up
from sgm_jax.solver.solution import Status

Indices = NDArray[np.intp]


@dataclass
class Batcher[R: Any]:
    """Runs `job` over a batch.

    Attributes:
        job: From a plan, `plan.size` replicates and a mask of those that are not padding, to a
            record with a `status` for each of those.
        label: What the progress bar says.
        in_caller: Run the chunks in the calling thread, as a user's own code may need.
    """

    job: Callable[[Plan, Indices, NDArray[np.bool_]], list[R]]
    shape: Shape
    plan: Plan
    compute: Compute
    label: str
    in_caller: bool = False

    def chunks(self, done: NDArray[np.bool_] | None = None) -> Iterator[tuple[Indices, list[R]]]:
        """Each chunk's replicates and records, as it is finished."""
        size, threads = self.shape.replicates, self.plan.threads
        count = min(size, threads * math.ceil(size / threads / self.plan.size))
        parts = np.array_split(np.arange(size), count)
        if done is not None:
            parts = [part[~done[part]] for part in parts if not done[part].all()]

        def solve(part: Indices) -> list[R]:
            return self._solve(self.plan, part)

        finished = host.as_completed(solve, parts, threads)
        with (
            progress_bar(self.label, sum(map(len, parts)), self.compute.progress) as advance,
            host.blas_on_one_core() if threads * self.plan.fold_threads > 1 else nullcontext(),
        ):
            for part, records in ((p, solve(p)) for p in parts) if self.in_caller else finished:
                yield part, records
                advance(len(part))
        end_batch()

    def records(self) -> list[R]:
        chunks = sorted(self.chunks(), key=lambda chunk: chunk[0][0])
        return [record for _, records in chunks for record in records]

    def _solve(self, plan: Plan, replicates: Indices) -> list[R]:
        if len(replicates) > plan.size:
            parts = np.array_split(replicates, math.ceil(len(replicates) / plan.size))
            return [record for part in parts for record in self._solve(plan, part)]
        if (records := self._attempt(plan, replicates)) is None:
            size = plan.shards * (plan.size // plan.shards // 2)
            self.plan = replace(self.plan, size=min(self.plan.size, size))
            return self._solve(replace(plan, size=size), replicates)

        status = np.array([record.status for record in records])
        narrow = status == Status.TOO_NARROW
        unsettled = ~narrow & (status != Status.CONVERGED) & (status != Status.INVALID)
        for again, better in (
            (narrow, widen(plan)),
            (unsettled, in_float64(plan, self.compute)),
        ):
            if again.any() and (better := self._fitted(better, int(again.sum()))) is not None:
                for place, record in zip(
                    np.flatnonzero(again), self._solve(better, replicates[again]), strict=True
                ):
                    records[place] = record
        return records

    def _attempt(self, plan: Plan, replicates: Indices) -> list[R] | None:
        """The records, or None if memory ran out. By then the attempt's own arrays are freed."""
        try:
            with devices.running(plan):
                padding = np.arange(plan.size) >= len(replicates)
                return self.job(plan, np.resize(replicates, plan.size), ~padding)
        except (RuntimeError, ValueError, MemoryError) as error:
            exhausted = isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)
            if not exhausted or plan.size == plan.shards:
                raise
        gc.collect()
        return None

    def _fitted(self, plan: Plan | None, replicates: int) -> Plan | None:
        """The plan with chunks for a second run, or None if even one replicate would not fit."""
        if plan is None:
            return None
        try:
            # Replicates that are taken in turn gain nothing from a chunk of another shape.
            replicates = 1 if plan.sequential else round_up(replicates)
            sized = resize(plan, self.shape._replace(replicates=replicates), self.compute)
            return replace(sized, threads=plan.threads)
        except ValueError:
            return None
