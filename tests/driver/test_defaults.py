"""With no options set, ordinary troubles in the data do not spoil the graph."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import N, P, edge_counts, few_rows, gaussian, rows
from scipy.linalg import toeplitz

from bench.conditions import fit_violation
from sgm_jax import Compute, DataWarning, fit
from sgm_jax.study.graphs import chain

MODEL_1 = chain(50, -0.3)
ONE_BY_ONE = Compute(chunk_size=1)


def test_units_origin_and_order_do_not_matter():
    data, order = gaussian(MODEL_1, 400), np.random.default_rng(0).permutation(50)
    expected = fit(data).partial_correlation
    for changed in (data * np.geomspace(1e-6, 1e6, 50), data + 1e6, data * 1e-170):
        assert_allclose(fit(changed).partial_correlation, expected, atol=3e-4)
    assert_allclose(fit(data[:, order]).partial_correlation, expected[order][:, order], atol=3e-4)


def test_strong_correlation_gets_a_smaller_ridge_and_float64():
    data = gaussian(np.linalg.inv(toeplitz(0.99 ** np.arange(50))), 400)
    result = fit(data)
    found, false = edge_counts(result.precision, MODEL_1)
    assert found == 49 and false <= 30 and result.ridge < 0.05
    assert result.converged and fit_violation(result, np.cov(data.T)) <= 1e-4


def test_noise_gives_the_empty_graph():
    result = fit(np.random.default_rng(0).standard_normal((20, 100, 50)), compute=ONE_BY_ONE)
    assert np.mean(edge_counts(result.precision, np.eye(50))[1] == 0) >= 0.8


def test_autocorrelation_makes_no_edges():
    series = np.random.default_rng(0).standard_normal((10, 500, 50))
    for time in range(1, 500):
        series[:, time] += 0.9 * series[:, time - 1]
    assert len(fit(series[:, 100:], compute=ONE_BY_ONE).edges()) <= 15 * 10


def _wild(data):
    data[7] = 100 * data.std(axis=0)
    return data


@pytest.mark.parametrize(
    ("spoil", "note"),
    [
        (lambda data: np.c_[data, -3 * data[:, 10]], r"duplicate columns: \(10, 50\)"),
        (lambda data: np.c_[data, np.arange(400) == 5], "heavy tails or outliers in columns 50"),
        (_wild, "wild rows are left out: 7"),
        (
            lambda data: np.where(np.random.default_rng(1).random(data.shape) < 0.1, np.nan, data),
            r"\d+ of 20000 cells are missing",
        ),
    ],
)
def test_one_flaw_leaves_the_rest_of_the_graph(spoil, note):
    data = [spoil(gaussian(MODEL_1, 400, seed)) for seed in range(4)]
    with pytest.warns(DataWarning, match=note):
        result = fit(data, compute=ONE_BY_ONE)
    found, false = edge_counts(result.precision, MODEL_1)
    assert result.converged.all() and found.min() >= 0.95 * 49 and false.max() <= 40


def test_a_near_duplicate_does_not_choose_the_penalty_for_all():
    data = gaussian(MODEL_1, 400)
    result = fit(np.c_[data, data[:, 10] + 0.03 * np.random.default_rng(1).standard_normal(400)])
    found, false = edge_counts(result.precision, MODEL_1)
    assert found >= 47 and false <= 40 and result.precision[10, 50] != 0


def test_a_constant_column_is_isolated_and_named():
    data = rows()
    data[:, 3] = 0.1
    with pytest.warns(DataWarning, match="isolated nodes: 3"):
        result = fit(data)
    assert np.flatnonzero(result.precision[3]).tolist() == [3] and result.converged


def test_an_exact_sum_is_named():
    data = rows()
    data[:, 9] = data[:, 0] + data[:, 4]
    with pytest.warns(DataWarning, match="columns 0, 4, 9 have an exact linear dependence"):
        assert fit(data, lam0=0.2, lam1=0.1).converged


def test_a_covariance_passed_as_data_is_named():
    with pytest.warns(DataWarning, match="use fit_covariance"):
        fit(np.cov(rows().T), lam0=0.4, lam1=0.1)


def test_an_indefinite_estimate_is_repaired_and_the_repair_recorded():
    data = few_rows()
    raw, safe = (fit(data, lam0=0.3, lam1=0.01, repair=repair) for repair in (False, True))
    assert not raw.definite and not raw.repaired and np.linalg.eigvalsh(raw.precision)[0] < 0
    assert safe.repaired and safe.definite and safe.converged and "raised" in safe.summary()
    assert np.linalg.eigvalsh(safe.precision * np.outer(safe.scale, safe.scale))[0] >= safe.floor


@pytest.mark.parametrize("n", [N, 6])
def test_the_refit_matches_the_sample_on_the_graph(n):
    data = rows(n=n)
    result = fit(data) if n == N else fit(data, lam0=0.02, lam1=1e-3)
    refit, graph = result.refit(), result.precision != 0
    assert refit.converged and (refit.ridge > 0) == (n < P)
    shift = refit.ridge * np.sqrt(np.log(P) / n) * np.diag(data.var(axis=0, ddof=1))
    assert_allclose(refit.covariance[graph], (np.cov(data.T) + shift)[graph], atol=1e-4)
    assert not refit.precision[~graph].any()


def test_normal_scores_ignore_monotone_distortion():
    plain, skewed = (fit(data, transform="normal-scores") for data in (rows(), np.exp(2 * rows())))
    assert_allclose(skewed.partial_correlation, plain.partial_correlation, atol=1e-4)


@pytest.mark.parametrize(("n", "p"), [(50, 1), (50, 2), (5, 200), (100_000, 10)])
@pytest.mark.filterwarnings("ignore::sgm_jax.DataWarning")
def test_extreme_shapes(n, p):
    truth = chain(p, 0.45) if p > 1 else np.eye(1)
    result = fit(gaussian(truth, n))
    assert result.converged and np.linalg.eigvalsh(result.precision)[0] > 0
    if n > p:
        assert_allclose(result.precision, truth, atol=5 / np.sqrt(n))
    else:
        assert len(result.edges()) < p


def test_a_series_that_starts_late_or_barely_overlaps_another_does_no_harm():
    data = gaussian(MODEL_1, 400)
    data[:80, 10] = data[200:, 20] = data[:199, 40] = np.nan
    with pytest.warns(DataWarning, match="479 of 20000 cells"):
        result = fit(data)
    found, false = edge_counts(result.precision, MODEL_1)
    assert found >= 47 and false <= 40 and abs(result.partial_correlation[20, 40]) < 0.15


def test_one_fold_from_another_regime_does_not_empty_the_graph():
    data, noise = gaussian(MODEL_1, 400), np.random.default_rng(1).standard_normal(400)
    data[:, 30] = data[:, 10] + np.where(np.arange(400) < 320, 0.1, 1.5) * noise
    assert edge_counts(fit(data).precision, MODEL_1)[0] >= 43
