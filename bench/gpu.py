"""The one command for a GPU machine: check results against float64, then time the main job."""

import time

import jax
import numpy as np
import typer

from bench import problems
from bench.conditions import fit_violation
from bench.main_job import compare
from bench.timing import Report, describe_machine, timed
from sgm_jax import Compute, fit_covariance

# No setting starts after this many seconds, so that the run ends within eight minutes.
BUDGET = 400


def check(solver: str, p: int, count: int) -> dict[str, object]:
    """Float32 on the device must meet the tolerance when NumPy recomputes it in float64."""
    cov, validation, _ = problems.replicates(3, 400, p, count)
    compute = Compute(solver, dtype="float32")
    run = timed(lambda: fit_covariance(cov, 400, validation=validation, compute=compute), 1)
    worst = np.max(list(map(fit_violation, run.result, cov)))
    if not (run.result.converged.all() and worst <= 1e-4):
        raise SystemExit(f"{solver} at p={p}: violation {worst:.2g}, status {run.result.status}")
    return {"solver": solver, "p": p, "violation": worst, "ms for each": 1e3 * run.warm / count}


def main(replicates: int = 100) -> None:
    start = time.monotonic()
    describe_machine()
    if jax.default_backend() == "cpu":
        print("JAX sees no accelerator, so these are CPU figures.")
    report = Report()
    for solver, p in (("dense", 100), ("dense", 500), ("working-set", 500)):
        report.add(check(solver, p, min(replicates, 8)))
    compare(replicates, None, repeats=1, seconds=BUDGET - (time.monotonic() - start))


if __name__ == "__main__":
    typer.run(main)
