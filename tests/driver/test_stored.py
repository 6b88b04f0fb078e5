"""What release 0.1.0 wrote still opens. `stored/read-by-0.1.0.json` is what it read back."""

import json
import shutil
from pathlib import Path

from numpy.testing import assert_allclose, assert_array_equal

from sgm_jax import Status, load, simulate

STORED = Path(__file__).parents[1] / "stored"
EXPECTED = json.loads((STORED / "read-by-0.1.0.json").read_text(encoding="utf-8"))


def test_a_saved_fit_opens_whole_and_can_be_saved_again(tmp_path):
    load(STORED / "fit-0.1.0.npz").save(tmp_path / "again")
    for batch in (load(STORED / "fit-0.1.0.npz"), load(tmp_path / "again")):
        one = batch[0]
        assert batch.names[:3] == ["a", "Größe", 7] and batch.status[1] == Status.INVALID
        assert (one.lam1, one.effective_n, one.weights[0, 1]) == (EXPECTED["lam1"], 200, 1e999)
        assert_array_equal(one.precision, EXPECTED["precision"])
        assert_array_equal(one.pilot, EXPECTED["pilot"])
        assert_array_equal(one.curve1.score, EXPECTED["scores"])
        assert_allclose(one.refit().covariance, EXPECTED["refit"], atol=1e-5)


def test_a_checkpoint_gives_its_results(tmp_path):
    folder = shutil.copytree(STORED / "study-0.1.0", tmp_path / "study")
    study = simulate(1, 50, 6, replicates=4, methods=["sgm", "glasso"], checkpoint=folder)
    assert study.trials.frobenius.tolist() == EXPECTED["frobenius"]
