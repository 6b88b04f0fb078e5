import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import N, P, covariance, edge_counts, gaussian, rows
from sklearn.linear_model import Lasso

from bench.conditions import glasso_violation, pilot_violation, symmetric_violation
from sgm_jax import Compute, fit, fit_covariance, gaussian_loss, solve_clime
from sgm_jax.study.graphs import chain

COV, VALIDATION = covariance(0), covariance(10)


def tuned(method):
    result = fit_covariance(COV, N, validation=VALIDATION, method=method)
    assert (
        result.converged and result.definite and edge_counts(result.precision, chain(P))[0] == P - 1
    )
    assert_array_equal(result.precision, result.precision.T)
    scale = np.outer(result.scale, result.scale)
    ridged = COV / scale + result.ridge * np.sqrt(np.log(P) / N) * np.eye(P)
    return result, result.precision * scale, ridged, VALIDATION / scale


@pytest.mark.parametrize("method", ["glasso", "galasso"])
def test_likelihood_methods_are_optimal_and_tuned_by_likelihood(method):
    result, estimate, cov, validation = tuned(method)
    assert (
        result.ridge == 0 and glasso_violation(estimate, cov, result.lam1 * result.weights) <= 1e-4
    )
    assert result.score == pytest.approx(float(gaussian_loss(estimate, validation)), abs=1e-3)


def test_dtrace_has_unit_weights():
    result, estimate, cov, _ = tuned("dtrace")
    assert symmetric_violation(estimate, cov, result.lam1 * (1 - np.eye(P))) <= 1e-4
    assert result.pilot is None and np.isnan(result.lam0)


@pytest.mark.parametrize("lam", [0.25, 0.02], ids=["fits its slots", "outgrows them"])
def test_dtrace_on_slots_is_the_dense_estimate(lam):
    cov = covariance(p=60)
    dense, slotted = (
        fit_covariance(cov, N, method="dtrace", lam1=lam, compute=Compute(solver))
        for solver in ("dense", "working-set")
    )
    ridged = slotted.correlation + slotted.ridge * np.sqrt(np.log(60) / N) * np.eye(60)
    estimate = slotted.precision * np.outer(slotted.scale, slotted.scale)
    assert symmetric_violation(estimate, ridged, lam * slotted.weights) <= 1e-4
    assert_allclose(slotted.precision, dense.precision, atol=2e-3)


def test_clime_is_the_pure_solver_at_the_tuned_penalty():
    result, estimate, cov, _ = tuned("clime")
    assert_allclose(estimate, solve_clime(cov, result.lam1).precision, atol=1e-3)


def test_adaptive_neighbourhoods_are_sparser():
    assert len(tuned("adaptive-neighborhood")[0].edges()) < len(tuned("neighborhood")[0].edges())


@pytest.mark.parametrize(
    ("method", "join", "solver"),
    [("neighborhood", np.logical_or, "dense"), ("neighborhood-and", np.logical_and, "working-set")],
)
def test_neighbourhoods_are_scikit_learns_lassos(method, join, solver):
    scores = (rows() - rows().mean(axis=0)) / rows().std(axis=0)
    chosen = np.eye(P, dtype=bool)
    for j in range(P):
        others = np.arange(P) != j
        chosen[j, others] = Lasso(0.06, tol=1e-10).fit(scores[:, others], scores[:, j]).coef_ != 0
    assert (chosen != chosen.T).any()
    result = fit_covariance(COV, N, method=method, lam1=0.06, compute=Compute(solver))
    assert_array_equal(result.precision != 0, join(chosen, chosen.T))


def test_joint_scores_at_least_as_well_and_pools_only_like_units():
    plain, (joint, *_) = tuned("sgm")[0], tuned("sgm-joint")
    assert joint.score <= plain.score + 1e-2
    assert np.std(np.diag(joint.precision)) < 0.7 * np.std(np.diag(plain.precision))
    units = np.outer(*[np.geomspace(1e-3, 1e3, P)] * 2)
    mixed = fit_covariance(COV * units, N, validation=VALIDATION * units, method="sgm-joint")
    assert_allclose(mixed.stretch, 1, atol=2e-3)
    assert_allclose(mixed.partial_correlation, joint.partial_correlation, atol=1e-3)


def test_each_joint_fit_of_a_batch_solves_the_variant_that_it_reports():
    def pair(truth):
        return [np.cov(gaussian(truth, N, seed).T) for seed in (0, 1)]

    weak = np.eye(P) + 0.05 * (1 - np.eye(P))
    covs, validations = np.swapaxes([pair(chain(P, 0.4)), pair(weak)], 0, 1)
    batch = fit_covariance(covs, N, validation=validations, method="sgm-joint")
    assert batch.power[0] > 1 > batch.power[1] and batch.pilot_ridge.tolist() == [0.05, 4]
    unit = np.sqrt(np.log(P) / N) * np.eye(P)
    for one in batch:
        solved = one.precision / np.outer(one.stretch, one.stretch)
        assert np.trace(solved) == pytest.approx(np.trace(one.precision), rel=1e-5)
        estimate, cov = solved * np.outer(one.scale, one.scale), one.correlation
        assert pilot_violation(one.pilot, cov + one.pilot_ridge * unit, one.lam0) <= 1e-4
        assert symmetric_violation(estimate, cov + one.ridge * unit, one.lam1 * one.weights) <= 1e-4


def test_ebic_is_qgraphs_formula_and_tunes_without_validation():
    result = fit_covariance(COV, N)
    scale = np.outer(result.scale, result.scale)
    estimate, edges = result.precision * scale, len(result.edges())
    likelihood = N / 2 * (np.linalg.slogdet(estimate)[1] - np.trace(COV / scale @ estimate))
    assert result.score == pytest.approx(
        -2 * likelihood + edges * np.log(N) + 2 * edges * np.log(P), rel=1e-5
    )
    assert result.settings.criterion == "ebic" and edge_counts(result.precision, chain(P)) == (
        P - 1,
        0,
    )


def test_one_standard_error_picks_the_sparsest_within_reach():
    result = fit(rows(), criterion="one-se")
    curve, least = result.curve1, result.curve1.score.argmin()
    assert curve.error[least] == pytest.approx(
        np.std(curve.folds[least, :5], ddof=1) / 5**0.5, rel=1e-3
    )
    assert (
        np.float32(result.lam1)
        == curve.lam[curve.score <= curve.score[least] + curve.error[least]].max()
    )
    assert result.lam1 > curve.lam[least]


def test_stars_stops_before_the_graph_is_unstable():
    result = fit(rows(), method="glasso", criterion="stars")
    curve = result.curve1
    last = np.argmax(curve.score > 0.1) - 1
    assert last > 0 and np.float32(result.lam1) == curve.lam[last] < 1.05 * curve.lam[last + 1]
    assert edge_counts(result.precision, chain(P))[0] == P - 1
