"""The driver against independent computations: NumPy, cvxpy and the paper."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import N, P, cvxpy_dtrace, few_rows, rows

from sgm_jax import Compute, DataWarning, Settings, fit, simulate

OFF = 1 - np.eye(P)


def cvxpy_sgm(cov, n, lam0, lam1, pilot_ridge=0.05, offset=None, power=1, floor=None):
    unit = np.sqrt(np.log(P) / n) * np.eye(P)
    pilot = np.abs(cvxpy_dtrace(cov + pilot_ridge * unit, lam0, symmetric=False)).round(7)
    weights = OFF * (np.minimum(pilot, pilot.T) + (offset or (n * P) ** -2.0)) ** -power
    penalty = np.where(weights > 1e5, np.inf, lam1 * weights)
    return cvxpy_dtrace(cov + 0.05 * unit, penalty, floor=floor)


def test_the_cross_validation_losses_are_those_of_the_folds_own_fits():
    table, lams = rows(), [0.05, 0.005]
    curve = fit(table, lam0=0.1, lam1=lams, ridge=0.05, robust=False).curve1
    for fold, held in enumerate(np.split(np.arange(N), 5)):
        train = np.delete(table, held, axis=0)
        scores = (table[held] - train.mean(axis=0)) / train.std(axis=0, ddof=1)
        for place, lam in enumerate(lams):
            x = cvxpy_sgm(np.corrcoef(train.T), len(train), 0.1, lam)
            loss = np.sum((scores @ x) ** 2) / len(held) / 2 - np.trace(x)
            assert curve.folds[place, fold] == pytest.approx(loss, abs=3e-3)
    assert_allclose(curve.score, curve.folds.mean(axis=1), rtol=1e-5)


@pytest.mark.parametrize("options", [{"offset": 0.1}, {"pilot_ridge": 1.0}, {"power": 2}])
@pytest.mark.parametrize("standardize", [True, False])
def test_options_reach_the_solves(options, standardize):
    table = rows() * np.linspace(0.7, 1.4, P)
    result = fit(table, lam0=0.1, lam1=0.01, ridge=0.05, standardize=standardize, **options)
    scale = np.outer(*[table.std(axis=0, ddof=1)] * 2) if standardize else 1
    expected = cvxpy_sgm(np.cov(table.T) / scale, N, 0.1, 0.01, **options)
    assert_allclose(result.precision, expected / scale, atol=2e-3)


def test_robust_decides_whether_an_outlier_reaches_the_covariance():
    table = rows()
    table[0, :2] = 300
    with pytest.warns(DataWarning, match="heavy tails"):
        plain, robust = (fit(table, lam0=0.1, lam1=0.01, robust=on) for on in (False, True))
    assert_allclose(plain.correlation, np.corrcoef(table.T), atol=1e-5)
    assert_allclose(robust.correlation, np.corrcoef(rows().T), atol=0.1)


@pytest.mark.parametrize("solver", ["dense", "working-set"])
def test_the_repair_solves_the_constrained_problem_at_the_same_penalty(solver):
    table = few_rows()
    result = fit(table, lam0=0.3, lam1=0.01, compute=Compute(solver))
    ridged = np.corrcoef(table.T) + 0.05 * np.sqrt(np.log(P) / 8) * np.eye(P)
    assert result.repaired
    assert result.floor == pytest.approx(1 / np.linalg.eigvalsh(ridged)[-1], rel=1e-3)
    expected = cvxpy_sgm(np.corrcoef(table.T), 8, 0.3, 0.01, floor=result.floor)
    assert_allclose(result.precision * np.outer(result.scale, result.scale), expected, atol=5e-3)


def test_the_risk_on_model_1_is_the_papers():
    """Table 1 has 1.170. Twenty replicates have a standard error of 0.015."""
    study = simulate(1, 400, 100, replicates=20, settings=Settings(ridge=0.05))
    assert study.table.frobenius[0] == pytest.approx(1.170, abs=0.05)


@pytest.mark.filterwarnings("ignore::sgm_jax.DataWarning")
@pytest.mark.parametrize("transform", [None, "kendall"])
def test_a_whole_weight_acts_as_that_many_copies(transform):
    weights = np.random.default_rng(0).integers(0, 4, N)
    table = np.where(np.random.default_rng(1).random((N, P)) < 0.05, np.nan, rows())
    weighted = fit(table, sample_weight=weights, transform=transform)
    copied = fit(np.repeat(table, weights, axis=0), transform=transform)
    assert_allclose(weighted.precision, copied.precision, atol=1e-4)
    assert weighted.n == weights.sum() > 2 * weighted.effective_n
    frame = pd.DataFrame(np.repeat(table, weights, axis=0))
    expected = frame.corr() if transform is None else np.sin(np.pi / 2 * frame.corr("kendall"))
    assert_allclose(weighted.correlation, expected, atol=0.02)


def test_weights_give_the_weighted_moments_whatever_their_unit():
    weights = np.random.default_rng(0).uniform(0.2, 1, N)
    result = fit(rows(), sample_weight=weights / 1000)
    cov = result.correlation * np.outer(result.scale, result.scale)
    assert_allclose(cov, np.cov(rows().T, aweights=weights, ddof=0) * N / (N - 1), atol=1e-4)
    assert_allclose(result.location, np.average(rows(), axis=0, weights=weights))
