import os
import subprocess
import sys
import warnings
from threading import Lock

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache
from numpy.testing import assert_allclose
from oracles import rows

from sgm_jax import fit
from sgm_jax.runtime import programs, sizes, store

TRACES = []


def scaled(factor, values):
    TRACES.append(factor)
    return factor * values


def run(factor=2):
    ones = np.ones(3, np.float32)
    return programs.find(scaled, (factor,), (ones,), jax.devices()[0])(ones).tolist()


@pytest.fixture
def folder(tmp_path, monkeypatch, no_programs):
    monkeypatch.setenv(store.SETTING, str(tmp_path / "programs"))
    monkeypatch.setattr(store, "_first_complaint", Lock())
    TRACES.clear()
    own = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    yield tmp_path / "programs"
    jax.config.update("jax_compilation_cache_dir", own)
    compilation_cache.reset_cache()


def traces_again():
    programs.forget()
    before = len(TRACES)
    assert run() == [2, 2, 2]
    return len(TRACES) > before


def test_a_program_on_disk_is_private_and_is_not_traced_again(folder):
    assert traces_again() and not traces_again()
    (entry,) = folder.iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700 and entry.stat().st_mode & 0o777 == 0o600


def test_a_damaged_entry_is_replaced(folder):
    run()
    (entry,) = folder.iterdir()
    content = entry.read_bytes()
    for damaged in (content[:-9], content[:99] + bytes([content[99] ^ 1]) + content[100:], b""):
        entry.write_bytes(damaged)
        assert traces_again() and not traces_again()


def test_a_program_from_jaxs_own_cache_does_not_spoil_ours(folder):
    jax.config.update("jax_compilation_cache_dir", str(folder.parent / "jax"))
    compilation_cache.reset_cache()
    least = "jax_persistent_cache_min_compile_time_secs"
    before = jax.config.values[least]
    jax.config.update(least, 0)
    try:
        run()
    finally:
        jax.config.update(least, before)
    next(folder.iterdir()).unlink()
    assert traces_again() and traces_again()


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    run()
    folder.chmod(0o777)
    with pytest.warns(RuntimeWarning, match="others can write") as caught:
        assert traces_again() and traces_again()
    assert len(caught) == 1


@pytest.mark.parametrize("action", ["always", "error"])
def test_a_disk_that_cannot_be_written_costs_only_time(folder, action):
    folder.write_text("a file is in the way")
    with warnings.catch_warnings(record=True, action=action) as caught:
        assert traces_again() and traces_again()
    assert len(caught) == (action == "always")


def test_the_cache_can_be_turned_off(folder, monkeypatch):
    monkeypatch.setenv(store.SETTING, "off")
    monkeypatch.chdir(folder.parent)
    assert traces_again() and traces_again() and not list(folder.parent.iterdir())


def test_the_disk_and_the_memory_are_bounded(folder, monkeypatch):
    run()
    monkeypatch.setattr(store, "MOST_BYTES", 2.5 * next(folder.iterdir()).stat().st_size)
    monkeypatch.setattr(programs, "MOST_IN_MEMORY", 2)
    (own := folder / "old.programs.tar").write_bytes(bytes(10**6))
    assert [run(factor)[0] for factor in (3, 4, 5)] == [3, 4, 5]
    assert len(list(folder.glob("*.program"))) == len(programs._programs) == 2 and own.exists()


NEW_PROCESS = """
import sys, jax, numpy as np, sgm_jax
compiled, settings = [], dict(jax.config.values)
jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: compiled.append(name))
assert sgm_jax.fit(np.random.default_rng(0).normal(size=eval(sys.argv[1])).cumsum(axis=1)).converged
assert jax.config.values == settings
print(sum("backend_compile" in name for name in compiled))
"""


def test_a_new_process_compiles_nothing_for_a_table_of_about_the_same_size(tmp_path):
    environment = os.environ | {store.SETTING: str(tmp_path / "programs")}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    first, second = (
        int(subprocess.check_output([sys.executable, "-c", NEW_PROCESS, size], env=environment))
        for size in ("200, 12", "170, 15")
    )
    assert first > 0 and second == 0


@pytest.mark.parametrize("options", [{}, {"method": "glasso", "ridge": 1.0}])
@pytest.mark.filterwarnings("ignore::sgm_jax.DataWarning")
def test_padding_changes_no_result(monkeypatch, options):
    table = np.where(np.random.default_rng(0).random(rows().shape) < 0.1, np.nan, rows())
    padded = fit(table, **options)
    monkeypatch.setattr(sizes, "columns", lambda p: p)
    monkeypatch.setattr(sizes, "rows", lambda n, *_, **__: n)
    plain = fit(table, **options)
    assert np.array_equal(padded.precision != 0, plain.precision != 0)
    assert_allclose(padded.precision, plain.precision, atol=1e-3)
    for name in ("lam1", "score", "floor", "effective_n"):
        assert getattr(padded, name) == pytest.approx(getattr(plain, name), rel=1e-3)


def test_a_size_that_follows_the_data_is_reusable():
    assert sizes.reusable(1, 6, "lone") == sizes.reusable(5.9, 6, "lone") == 6
    first = {sizes.reusable(need, 1, "job") for need in (2.0, 2.45, 2.2)}
    sizes.end_batch()
    later = {need: sizes.reusable(need, 1, "job") for need in (1.1, 2.4, 2.9)}
    assert all(need <= size and size in first for need, size in later.items())
    assert sizes.reusable(9, 1, "job") > 9
