import os
import re
import socket
import subprocess
import sys
import threading
import weakref
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import N, covariance, few_rows, rows

from bench.conditions import fit_violation
from sgm_jax import Compute, ConvergenceWarning, Settings, fit, fit_covariance, simulate
from sgm_jax.driver.jobs import shape_of
from sgm_jax.runtime import devices, plan, programs
from sgm_jax.solver.schedule import CPU

WIDE, HELD_OUT = rows(0, 60, 70), rows(1, 60, 70)


def test_the_operators_agree():
    dense = fit(WIDE, validation=HELD_OUT, compute=Compute("dense"))
    for solver in ("working-set", "data"):
        other = fit(WIDE, validation=HELD_OUT, compute=Compute(solver))
        assert other.converged and fit_violation(other, np.cov(WIDE.T)) <= 1e-4
        assert (other.lam0, other.lam1) == pytest.approx((dense.lam0, dense.lam1), rel=1e-4)
        assert_allclose(other.sparse().toarray(), dense.precision, atol=2e-3)


def test_a_pattern_that_is_not_enough_is_solved_again_densely():
    result = fit_covariance(covariance(), N, lam0=0.3, lam1=0, compute=Compute("working-set"))
    assert result.converged and result.precision.all()
    assert fit_violation(result, covariance()) <= 1e-4


@pytest.mark.parametrize(
    "options", [{"offset": 1 / 60, "lam1": [1e-2, 1e-3]}, {"lam1": [1e-2, 4e-9]}]
)
def test_the_pattern_grows_to_the_dense_estimate_and_its_curve(options):
    options = options | {"validation": HELD_OUT, "lam0": 0.3, "repair": False, "ridge": 1.0}
    dense, sparse = (fit(WIDE, **options, compute=Compute(s)) for s in ("dense", "data"))
    assert sparse.converged and sparse.curve1.converged.all()
    assert_allclose(sparse.precision, dense.precision, atol=2e-3)
    assert_allclose(sparse.curve1.score, dense.curve1.score, rtol=2e-3)


def test_a_required_edge_needs_no_second_run(monkeypatch):
    monkeypatch.setattr("sgm_jax.runtime.batch.widen", lambda _: None)
    result = fit(WIDE, required=[(0, 1)], compute=Compute("working-set"))
    assert result.converged and result.precision[0, 1] != 0 and len(result.edges()) > 30


def test_a_lone_table_whose_folds_share_the_cores_gets_the_result_of_a_batch():
    lone, batch = fit(WIDE), fit([WIDE] * 5)[0]
    for name in ("curve0", "curve1"):
        assert_allclose(getattr(lone, name).lam, getattr(batch, name).lam, rtol=1e-5)
        assert_allclose(getattr(lone, name).folds, getattr(batch, name).folds, rtol=2e-3)
    assert_allclose(lone.precision, batch.precision, atol=1e-3)


def test_folds_take_turns_before_a_second_run_is_given_up_for_memory(monkeypatch):
    monkeypatch.setattr("sgm_jax.runtime.host.cores", lambda: 8)
    monkeypatch.setattr("sgm_jax.runtime.plan.for_platform", lambda _: CPU)
    shape = shape_of(Settings(), 1, 500, 400, 6, 400)
    dense = plan.widen(plan.make_plan(shape, Compute()))
    memory = 0.9 * plan.bytes_needed(shape, dense)[1]
    smaller = plan.resize(dense, shape, Compute(memory=memory))
    assert smaller.fold_threads < dense.fold_threads == 6
    assert plan.bytes_needed(shape, smaller)[1] <= memory


def test_a_large_estimate_is_made_definite_by_a_recorded_shift(monkeypatch, no_programs):
    monkeypatch.setattr("sgm_jax.tuning.repair.LARGEST_PROJECTED", 10)
    data = few_rows()
    result = fit(data, lam0=0.3, lam1=0.01, compute=Compute("data"))
    lowest = np.linalg.eigvalsh(result.precision * np.outer(result.scale, result.scale))[0]
    assert result.repaired and result.lift > 0 and result.floor <= lowest < result.floor + 0.2


def test_the_data_solver_repairs_a_small_estimate_like_the_dense_one():
    data = np.random.default_rng(0).standard_normal((60, 30)).cumsum(axis=1)
    dense, other = (fit(data, lam0=0.1, lam1=0.01, compute=Compute(s)) for s in ("dense", "data"))
    assert other.repaired and other.converged
    assert_allclose(other.partial_correlation, dense.partial_correlation, atol=1e-2)


def test_a_wide_table_is_solved_from_its_rows_in_memory_linear_in_p():
    shapes = [shape_of(Settings(), 9, p, 200, 6, 200) for p in (5000, 50_000)]
    plans = [plan.make_plan(shape, Compute(memory=1e11)) for shape in shapes]
    small, large = (plan.bytes_needed(*pair)[1] for pair in zip(shapes, plans, strict=True))
    assert not plans[0].materialise and large == pytest.approx(10 * small, rel=0.01)


def test_a_working_set_doubles_before_it_gives_way_to_dense_steps():
    current, widths = plan.make_plan(shape_of(Settings(), 9, 2000, 70), Compute()), []
    while current is not None:
        widths.append(current.width)
        current = plan.widen(current)
    assert widths == [128, 256, 512, None]


def test_a_job_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(ValueError, match=r"p=200000 needs about [\d.e+]+ GB.*method sgm"):
        fit(np.zeros((4, 200_000)), method="glasso")


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError, ValueError])
def test_a_chunk_shrinks_when_memory_runs_out_and_frees_its_arrays_first(monkeypatch, error):
    covs, launch = np.stack([covariance(seed) for seed in range(8)]), devices.Chunk.launch
    held = threading.local()

    def cramped(run, *arguments):
        assert getattr(held, "array", lambda: None)() is None
        if run.plan.size > 1:
            array = np.ones(3)
            held.array = weakref.ref(array)
            raise error("RESOURCE_EXHAUSTED: out of memory")
        return launch(run, *arguments)

    monkeypatch.setattr(devices.Chunk, "launch", cramped)
    result = fit_covariance(covs, N, lam0=0.1, lam1=0.01)
    assert result.converged.all() and max(map(fit_violation, result, covs)) <= 1e-4


SHARED_WORK = """
import sys, jax, numpy as np
out, *cluster = sys.argv[1:]
if cluster:
    jax.distributed.initialize(cluster[0], 2, int(cluster[1]), coordinator_bind_address=cluster[0])
from sgm_jax import Compute, fit_covariance
inputs = np.load(out + "/inputs.npz")
batch = fit_covariance(inputs["covs"], 200, validation=inputs["covs"][::-1])
one = fit_covariance(inputs["covs"][0], 200, lam0=0.1, lam1=0.01, compute=Compute("working-set"))
results = {"batch": batch.precision, "one": one.precision, "devices": jax.device_count()}
np.savez(f"{out}/{jax.process_index()}.npz", **results)
"""


@pytest.mark.parametrize(("processes", "each"), [(1, 4), (2, 1)])
def test_several_devices_and_processes_give_the_one_device_results(tmp_path, processes, each):
    covs = np.stack([covariance(seed, p=11) for seed in range(5)])
    np.savez(tmp_path / "inputs.npz", covs=covs)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"JAX_NUM_CPU_DEVICES": str(each), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", SHARED_WORK, tmp_path]
    workers = [
        subprocess.Popen(command + [address, str(rank)] * (processes > 1), env=environment)
        for rank in range(processes)
    ]
    try:
        batch = fit_covariance(covs, N, validation=covs[::-1], compute=Compute(chunk_size=1))
        one = fit_covariance(covs[0], N, lam0=0.1, lam1=0.01)
        assert [worker.wait(300) for worker in workers] == [0] * processes
    finally:
        for worker in workers:
            worker.kill()
    for rank in range(processes):
        with np.load(tmp_path / f"{rank}.npz") as shared:
            assert shared["devices"] == processes * each
            assert_allclose(shared["batch"], batch.precision, atol=1e-5)
            assert_allclose(shared["one"], one.precision, atol=1e-3)


@pytest.mark.skipif(
    jax.default_backend() != "cpu", reason="an accelerator batches these on purpose"
)
@pytest.mark.parametrize("method", ["sgm", "glasso", "clime"])
def test_a_cpu_batches_no_lapack_call(monkeypatch, method):
    """Two chunks that did so at once would wait for each other's threads for ever."""
    texts = []

    def recording(function, static, arguments, *_):
        lowered = jax.jit(partial(function, *static)).lower(*arguments)
        texts.append(lowered.as_text())
        return lambda *_: jax.tree.map(lambda out: np.ones(out.shape, out.dtype), lowered.out_info)

    monkeypatch.setattr(programs, "find", recording)
    with pytest.warns(ConvergenceWarning):
        fit(rows(), method=method, ridge=0.05, compute=Compute(dtype="float32"))
        simulate(
            4,
            N,
            10,
            methods=method,
            replicates=1,
            settings=Settings(ridge=0.05),
            compute=Compute(dtype="float32"),
        )
    calls = [line for text in texts for line in text.splitlines() if "@lapack_" in line]
    assert calls and not any(re.search(r": \(tensor<\d+x\d+x\d+x", line) for line in calls)
