"""Compile every method's programs, and the derivatives, for an H100. Check the memory plans."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import typer

import sgm_jax
from bench.h100 import blocks_of, compile_for_h100
from bench.timing import Report
from sgm_jax.methods.catalog import METHODS
from sgm_jax.runtime import batch, plan, programs
from sgm_jax.solver.schedule import ACCELERATOR, scheduled

REPLICATES, N = 8, 300
LAYERS: dict[str, Callable[[Any], Any]] = {
    "sgm": lambda cov: sgm_jax.sgm(cov, N, 0.1, 0.01),
    "sgm, width=64": lambda cov: sgm_jax.sgm(cov, N, 0.1, 0.01, width=64),
    "sgm_grid": lambda cov: sgm_jax.sgm_grid(cov, N, jnp.ones(2), jnp.ones(3)),
    "tune": lambda cov: sgm_jax.tune(cov, N, cov),
    "solve_glasso": lambda cov: sgm_jax.solve_glasso(cov, 0.1),
    "solve_definite": lambda cov: sgm_jax.solve_definite(cov, 0.1, jnp.abs(cov), 0.1),
}


def driver(job: Callable[[], Any]) -> dict[str, Any]:
    """Nothing runs: every result is ones, and every estimate is said to need a repair."""
    compiled, planned = {}, []

    def stand_in(function: Any, static: Any, arguments: Any, *_: Any) -> Any:
        if static not in compiled:
            compiled[static] = compile_for_h100(partial(function, *static), *arguments)
        value = static[0].__name__ != "check_eigenvalues"
        shapes = compiled[static].out_info
        return lambda *_: jax.tree.map(lambda x: np.full(x.shape, value, x.dtype), shapes)

    def solve_once(batcher: Any, own: plan.Plan, replicates: Any) -> Any:
        planned.append(own.size * plan.bytes_needed(batcher.shape, own)[1])
        return batcher._attempt(own, replicates)

    with (
        mock.patch.object(programs, "find", stand_in),
        mock.patch.object(batch.Batcher, "_solve", solve_once),
        scheduled(ACCELERATOR),
        warnings.catch_warnings(action="ignore"),
    ):
        job()
    used = max(
        each.argument_size_in_bytes + each.output_size_in_bytes + each.temp_size_in_bytes
        for each in (program.memory_analysis() for program in compiled.values())
    )
    return {"programs": len(compiled), "buffers (MB)": used / 1e6, "planned": max(planned) / 1e6}


def step_arrays(p: int) -> float:
    """The p x p float32 arrays that one step of a batch of dense pilots reads and writes."""
    covs = jax.ShapeDtypeStruct((REPLICATES, p, p), np.float32)
    program = compile_for_h100(jax.vmap(lambda cov: sgm_jax.solve_pilot(cov, 0.1)), covs)
    rough = [b.kernels for b in blocks_of(program).walk() if "bf16" in [k.unit for k in b.kernels]]
    moved = max(sum(k.bytes for k in own) / sum(k.flops > 0 for k in own) for own in rough)
    return moved / (4 * REPLICATES * p * p)


def main(p: int = 256, quick: bool = False) -> None:
    """QUICK takes one method and one derivative."""
    rows = np.random.default_rng(0).standard_normal((REPLICATES, N, p))
    covs, gaps = rows.mT @ rows / N, np.where(np.abs(rows) > 2, np.nan, rows)
    validated = partial(sgm_jax.fit_covariance, covs, N, validation=covs)
    jobs = {method: partial(validated, method=method) for method in METHODS if "-and" not in method}
    jobs |= {
        "sgm, folds with gaps": partial(sgm_jax.fit, gaps),
        "sgm, ebic": partial(sgm_jax.fit_covariance, covs, N),
        "sgm, float64": partial(validated, compute=sgm_jax.Compute(dtype="float64")),
        "sgm, working-set": partial(validated, compute=sgm_jax.Compute("working-set")),
        "sgm, data": partial(sgm_jax.fit, rows, compute=sgm_jax.Compute("data")),
        "glasso, folds": partial(sgm_jax.fit, rows, method="glasso"),
        "clime, folds": partial(sgm_jax.fit, rows, method="clime"),
        "study": partial(sgm_jax.simulate, 4, N, p - p % 5, replicates=REPLICATES),
    }
    report = Report()
    for name in list(jobs)[: 1 if quick else None]:
        report.add({"job": name} | driver(jobs[name]))
    derivatives = Report()
    for name in list(LAYERS)[: 1 if quick else None]:
        slope = jax.grad(lambda cov, layer=LAYERS[name]: jnp.sum(layer(cov).precision ** 2))
        program = compile_for_h100(slope, np.float32(covs))
        kernels = sum(len(block.kernels) for block in blocks_of(program).walk())
        derivatives.add({"gradient of": name, "kernels": kernels})
    print(f"\nA dense step of vmap(solve_pilot) moves {step_arrays(p):.1f} arrays.")
    if (report.table["buffers (MB)"] > report.table["planned"]).any():
        raise SystemExit("a program needs more memory than was planned")


if __name__ == "__main__":
    typer.run(main)
