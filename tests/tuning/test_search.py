"""The search alone, on scripted curves; and then beside a grid, on random models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bench.problems import random_table
from bench.search import MARGINS, shortfall
from sgm_jax.runtime.runners import Traced
from sgm_jax.runtime.stepwise import Stepwise
from sgm_jax.solver.solution import Report
from sgm_jax.tuning.criteria import CRITERIA, ScoreContext
from sgm_jax.tuning.search import search

# The noise level lies 4 halvings below the top of the grid.
KNOWN = ScoreContext(np.ones(1), np.float32(100), np.ones(20, bool), 0.5, 2.0**-4, None, None)


def run(criterion, depths, scores, error=0.0):
    """The halvings below the top at which the search ends, and the number of penalties tried.

    Both must be the same in JAX and in NumPy.
    """

    def searched(xp, runner):
        def solve(state, lam, phase):
            return -xp.log2(lam), Report(xp.int32(0), xp.int32(1), xp.float32(0)), -xp.log2(lam)

        def score(depth, context):
            value = xp.interp(depth, xp.array(depths, float), xp.array(scores, float))
            return xp.where(value > 1e6, np.inf, value), xp.float32(error), xp.zeros(1)

        rule, known = CRITERIA[criterion]._replace(score=score), jax.tree.map(xp.asarray, KNOWN)
        grid = xp.exp2(-rule.step * xp.arange(80, dtype="float32"))
        state, tuned = search(runner, solve, xp.float32(0), grid, rule, known)
        return state, xp.isfinite(tuned.curve.lam).sum()

    end, tried = jax.jit(lambda: searched(jnp, Traced()))()
    with np.errstate(all="ignore"):
        assert searched(np, Stepwise(None, map)) == (pytest.approx(float(end), abs=1e-4), tried)
    return float(end), int(tried)


@pytest.mark.parametrize(
    ("criterion", "depths", "scores", "best"),
    [
        ("ebic", [0, 1.5, 4.2, 6], [2000, 2700, 1700, 2500], 4.2),
        ("ebic", [0, 4, 4.6, 5.3, 7], [2000, 1800, 1850, 1700, 2500], 5.3),
        ("ebic", [0, 3.3, 3.5, 3.7, 4.1, 6], [2000, 1800, 1e9, 1750, 1700, 2500], 4.1),
        ("loss", [0, 1.25, 3.75, 6], [-10, -9, -12, -8], 3.75),
        ("loss", [0, 4.5, 5, 9], [-10, -15, 40, 900], 4.5),
        ("loss", [0, 3.1, 5, 9], [-10, -20, -10, 0], 3.1),
    ],
    ids=["rises first", "two dips", "indefinite once", "a bump", "a sharp rise", "a kink"],
)
def test_it_finds_the_minimum_of_a_scripted_curve(criterion, depths, scores, best):
    assert run(criterion, depths, scores)[0] == pytest.approx(best, abs=0.15)


def test_it_leaves_a_curve_that_has_levelled_off():
    end, tried = run("loss", [0, 5, 100], [-10, -12, -12])
    assert end == pytest.approx(5, abs=0.7) and tried <= 12


def test_thresholds_are_found_between_the_grid_points():
    assert 2.3 - 0.07 <= run("stars", [0, 2.3, 3, 9], [0, 0.1, 0.3, 0.05])[0] <= 2.3
    assert 3.1 <= run("one-se", [0, 3.1, 5, 9], [-10, -11, -12, -5], error=1.0)[0] <= 3.1 + 0.07


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.filterwarnings("ignore::sgm_jax.DataWarning", "ignore::sgm_jax.ConvergenceWarning")
def test_it_does_as_well_as_a_fine_grid(criterion):
    tables = (random_table(seed) for seed in range(400))
    gaps = [shortfall(table, "sgm", criterion) for table in tables if table.shape == (60, 12)]
    # The margin is for 99 draws of 100, which allows one of these to pass it a little.
    *rest, worst = np.sort(gaps) / MARGINS[criterion]
    assert len(rest) > 15 and rest[-1] <= 1 and worst <= 1.5
