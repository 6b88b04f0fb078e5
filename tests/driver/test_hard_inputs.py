"""Default fits of ordinary troubles. `bench.hard_inputs` runs more seeds, sizes and methods."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import edge_counts, gaussian
from scipy.linalg import toeplitz

from bench.conditions import pilot_violation, symmetric_violation
from bench.growth import covariance
from bench.hard_inputs import cases
from sgm_jax import Compute, DataWarning, bootstrap, fit, fit_covariance, sgm

DRAWS = [cases(seed) for seed in range(10)]
pytestmark = pytest.mark.filterwarnings("ignore::sgm_jax.DataWarning")


@pytest.mark.parametrize("name", DRAWS[0])
def test_a_hard_input_is_right_on_nine_seeds_of_ten(name):
    counts = [draw[name].edges() for draw in DRAWS]
    assert sum(DRAWS[0][name].is_right(*pair) for pair in counts) >= 9, counts


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("rows sorted by site", r"shift at about rows 80, 160, 240, 320 .* in covariates"),
        ("a table pasted twice", "200 rows are copies"),
        ("10% of answers are 99", "cells of 99 .* missing-value codes"),
        ("5% of rows are noise", "outlying rows are shrunk"),
        ("shares, rounded", "parts of a whole"),
        ("items and their rounded mean", "the totals 50 are left as isolated nodes"),
        ("five rows", "came out empty.*more rows"),
    ],
)
def test_what_was_done_is_said(name, note):
    with pytest.warns(DataWarning, match=note):
        fit(DRAWS[0][name].rows)


def test_prices_are_told_to_become_returns():
    with pytest.warns(DataWarning, match="drift or trend.*returns"):
        result = fit(np.random.default_rng(0).standard_normal((400, 50)).cumsum(axis=0))
    assert len(result.edges()) <= 15 and result.effective_n < 20


@pytest.mark.parametrize("method", ["glasso", "neighborhood"])
def test_five_rows_of_noise_are_no_evidence_for_any_method(method):
    assert sum(draw["five rows"].edges(method=method)[1] > 0 for draw in DRAWS) <= 1


def test_a_few_rows_can_still_show_a_strong_link():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((12, 4))
    table[:, 1] = table[:, 0] + 0.1 * table[:, 1]
    assert fit(table).precision[0, 1] < 0


@pytest.mark.parametrize("name", ["centred log-ratios", "items and their rounded mean"])
def test_sums_are_found_in_a_covariance_too(name):
    case = DRAWS[0][name]
    result = fit_covariance(np.cov(case.rows.T), len(case.rows))
    assert case.is_right(*edge_counts(result.precision, case.graph))


@pytest.mark.parametrize("kind", ["hub", "AR", "blocks"])
def test_false_edges_do_not_grow_with_the_rows(kind):
    truth = np.linalg.inv(covariance(kind, 20)).round(8)
    means = []
    for n in (1000, 100_000):
        pairs = [[np.cov(gaussian(truth, n, [s, k]).T) for s in range(8)] for k in (0, 1)]
        result = fit_covariance(pairs[0], n, validation=pairs[1], compute=Compute(chunk_size=1))
        true, false = edge_counts(result.precision, truth)
        assert (true == np.count_nonzero(np.triu(truth, 1))).all()
        means.append(false.mean())
    assert means[1] <= means[0] + 1 <= 16


def test_a_rescaled_fit_solves_the_problem_that_it_reports_and_is_resampled_so():
    case = DRAWS[0]["one strong hub"]
    result = fit(case.rows)
    scale = np.outer(result.scale, result.scale)
    assert_allclose(result.correlation * scale, np.cov(case.rows.T), atol=1e-5)
    assert result.correlation[0, 0] > 10 * result.correlation[1, 1] and not result.repaired
    ridged = result.correlation + result.ridge * np.sqrt(np.log(50) / 400) * np.eye(50)
    assert pilot_violation(result.pilot, ridged, result.lam0) <= 1e-4
    penalty = result.lam1 * result.weights
    assert symmetric_violation(result.precision * scale, ridged, penalty) <= 1e-4
    assert bootstrap(case.rows, result, draws=2).frequency[0, 1:].mean() > 0.8


def test_a_rescaling_that_predicts_new_rows_worse_is_not_kept(monkeypatch):
    """Forty variables follow three factors closely, and there are only forty rows to fit."""
    rng = np.random.default_rng(1)
    table = rng.standard_normal((2040, 128))
    table[:, 1::2] += table[:, ::2]
    table[:, :40] = (
        rng.standard_normal((2040, 3)) @ rng.standard_normal((3, 40)) + table[:, :40] / 5
    )

    def log_error(precision):
        return np.log(np.var(table[40:] @ precision / np.diag(precision), axis=0)).mean()

    kept = fit(table[:40])
    monkeypatch.setattr("sgm_jax.tuning.trials.CLEARLY_WORSE", np.inf)
    assert log_error(kept.precision) < log_error(fit(table[:40]).precision) - 0.1


def test_the_papers_estimator_is_still_there(x64):
    """Every default that departs from it is off, even for a table that would set them all off."""
    table, more = (3 * draw["5% of rows are noise"].rows[:, :12] for draw in DRAWS[:2])
    result = fit(table, validation=more, ridge=0.05, standardize=False, robust=False, repair=False)
    ridged = np.cov(table.T) + 0.05 * np.sqrt(np.log(12) / 400) * np.eye(12)
    strength = np.minimum(np.abs(result.pilot), np.abs(result.pilot.T))
    penalty = result.lam1 / (strength + (400 * 12) ** -2.0) * (1 - np.eye(12))
    assert pilot_violation(result.pilot, ridged, result.lam0) <= 1e-4
    assert symmetric_violation(result.precision, ridged, penalty) <= 1e-4
    loss = np.trace(result.precision @ np.cov(more.T) @ result.precision) / 2
    assert result.score == pytest.approx(loss - np.trace(result.precision), rel=1e-4)


def test_given_penalties_keep_the_correlation_scale():
    table = DRAWS[0]["one strong hub"].rows
    expected = sgm(np.cov(table.T), 400, 0.1, 0.01).precision
    assert_allclose(fit(table, lam0=0.1, lam1=0.01).precision, expected, atol=0.05)


def test_the_data_solver_keeps_strong_correlations_through_gaps():
    truth = np.linalg.inv(toeplitz(0.9 ** np.arange(50))).round(8)
    table = gaussian(truth, 400)
    table[np.random.default_rng(0).random(table.shape) < 0.1] = np.nan
    result = fit(table, compute=Compute("data"))
    true, false = edge_counts(result.precision, truth)
    assert true == 49 and false <= 15
    assert np.diag(result.precision).mean() == pytest.approx(np.diag(truth).mean(), rel=0.2)
