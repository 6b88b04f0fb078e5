"""What a GPU would pay for one tuned fit, counted on any machine. The times are estimates."""

from unittest import mock

import jax

from bench import problems
from bench.timing import Report
from sgm_jax import Compute, fit_covariance
from sgm_jax.runtime import devices
from sgm_jax.solver.schedule import CPU
from sgm_jax.study.models import SETTINGS

# An H100: measured bandwidth, and the data sheet's float32 rate without tensor cores.
BYTES_PER_SECOND, FLOPS = 3e12, 67e12
# The p x p arrays that a dense step reads or writes if it is fused as far as its reductions allow:
# 7 for the proximal move, 3 for the product, 4 for the inner products and 6 for the update.
ARRAYS_PER_STEP = 20
STEPS_PER_CHECK, REPLICATES = 8, 4
SCHEDULE = CPU._replace(steps_per_check=STEPS_PER_CHECK)


def main() -> None:
    report = Report()
    for model, n, p in SETTINGS:
        cov, validation, _ = problems.replicates(model, n, p, REPLICATES)
        with (
            mock.patch("sgm_jax.runtime.plan.for_platform", return_value=SCHEDULE),
            mock.patch.object(devices, "fetch", wraps=devices.fetch) as fetch,
            mock.patch.object(devices, "launch", wraps=devices.launch) as launch,
        ):
            compute = Compute("dense", chunk_size=REPLICATES, devices=jax.devices()[:1])
            result = fit_covariance(cov, n, validation=validation, ridge=0.05, compute=compute)
        chunks = sum(call.args[1].__name__ == "tune_pilot" for call in launch.call_args_list)
        steps = result.steps.mean()
        flops, moved = steps * 2 * p**3, steps * ARRAYS_PER_STEP * 4 * p**2
        report.add(
            {
                "model": model,
                "n": n,
                "p": p,
                "steps": steps,
                "GFLOP": flops / 1e9,
                "GB moved": moved / 1e9,
                "loop tests": result.steps.max() // STEPS_PER_CHECK,
                "fetches": fetch.call_count / chunks,
                "programs": len({call.args[1:3] for call in launch.call_args_list}),
                "floor (ms)": 1e3 * (flops / FLOPS + moved / BYTES_PER_SECOND),
            }
        )
    seconds = report.table["floor (ms)"].sum() * 100 / 1e3
    print(f"\nEstimated floor for the paper's 1,200 fits: {seconds:.2g} s")


if __name__ == "__main__":
    main()
