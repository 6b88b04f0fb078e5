import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import graphical_lasso

from sgm_jax.solver.logdet import minimise_logdet, start, state_at
from sgm_jax.solver.solution import Status

P = 16  # One size for most tests, so that they share a compilation.
OFF = 1 - np.eye(P)
LAG = np.abs(np.subtract.outer(np.arange(P), np.arange(P)))

minimise = jax.jit(minimise_logdet)


def correlation(n, seed=0):
    """Of n rows that share one strong factor."""
    rng = np.random.default_rng(seed)
    cov = np.corrcoef((rng.normal(size=(n, P)) + rng.normal(size=(n, 1))).T)
    return (cov + cov.T) / 2


def solve(cov, penalty, state=None, tol=1e-10, max_steps=20_000):
    cov = jnp.asarray(cov)
    state = start(cov) if state is None else state
    return minimise(cov, jnp.asarray(penalty), state, jnp.asarray(tol, cov.dtype), max_steps)


def assert_optimal(cov, penalty, state, report, tol=1e-10, rounding=1e-12):
    precision = np.asarray(state.precision, float)
    assert report.status == Status.CONVERGED
    assert_array_equal(precision, precision.T)
    assert np.linalg.eigvalsh(precision)[0] > 0
    gradient = cov - np.linalg.inv(precision)
    on_edge = np.abs(gradient + np.copysign(penalty, precision))
    residual = np.where(precision == 0, np.abs(gradient) - penalty, on_edge).max()
    assert residual <= tol + rounding
    assert_allclose(report.residual, residual, rtol=0, atol=rounding)


@pytest.mark.parametrize("n", [8, 100])
def test_agrees_with_cvxpy_under_free_forbidden_and_diagonal_weights(x64, n):
    cov = correlation(n)
    weights = np.random.default_rng(1).uniform(0.02, 0.1, (P, P))
    weights = np.where(LAG == 1, 0, weights + weights.T)
    forbidden = LAG > 9
    penalty = np.where(forbidden, np.inf, weights)
    state, report = solve(cov, penalty)

    k = cp.Variable((P, P), symmetric=True)
    loss = cp.trace(cov @ k) - cp.log_det(k) + cp.sum(cp.multiply(weights, cp.abs(k)))
    cp.Problem(cp.Minimize(loss), [k[forbidden] == 0]).solve(solver=cp.SCS, eps=1e-8)
    assert_optimal(cov, penalty, state, report)
    assert_allclose(state.precision, k.value, atol=1e-5)


def test_agrees_with_scikit_learn(x64):
    cov = correlation(100)
    _, expected = graphical_lasso(cov, 0.2, tol=1e-8, enet_tol=1e-9, max_iter=1000)
    state, _ = solve(cov, 0.2 * OFF)
    assert_allclose(state.precision, expected, atol=1e-5)
    assert_array_equal(state.precision == 0, expected == 0)


@pytest.mark.parametrize("n", [8, 100])
def test_warm_starts_go_down_and_up_in_float32(strict, n):
    cov, state = correlation(n), None
    for lam in [1, 0.5, 0.42, 0.15, 0.05, 0.06, 0.3, 1]:
        state, report = solve(cov, lam * OFF, state, tol=1e-4)
        assert_optimal(cov, lam * OFF, state, report, tol=1e-4, rounding=1e-5)
        assert report.steps < 250
    assert state.precision.dtype == jnp.float32
    assert np.count_nonzero(state.precision) == P


def test_a_solution_is_returned_untouched(x64):
    cov = correlation(100)
    state, _ = solve(cov, 0.1 * OFF)
    again, report = solve(cov, 0.1 * OFF, state_at(state.precision))
    assert (report.status, report.steps) == (Status.CONVERGED, 0)
    assert_array_equal(again.precision, state.precision)


@pytest.mark.parametrize("weight", [1e10, np.inf])
def test_a_warm_start_may_hold_edges_that_are_now_ruled_out(weight):
    cov = correlation(100)
    dense, _ = solve(cov, 0.01 * OFF, tol=1e-4)
    penalty = np.where(LAG > 2, weight, 0.01 * OFF)
    state, report = solve(cov, penalty, dense, tol=1e-4)
    assert_optimal(cov, penalty, state, report, tol=1e-4, rounding=1e-5)


def test_an_indefinite_start_is_dropped(x64):
    cov = correlation(100)
    assert_optimal(cov, 0.1 * OFF, *solve(cov, 0.1 * OFF, state_at(jnp.asarray(OFF))))


def test_refit_recovers_a_strongly_correlated_chain(x64):
    cov = 0.99**LAG
    state, report = solve(cov, np.where(LAG > 1, np.inf, 0))
    assert report.status == Status.CONVERGED
    assert_allclose(state.precision, np.linalg.inv(cov), atol=1e-4)


def test_refit_on_a_singular_covariance_with_a_small_ridge(x64):
    cov, penalty = correlation(5) + 1e-3 * np.eye(P), np.where(LAG > 4, np.inf, 0)
    assert_optimal(cov, penalty, *solve(cov, penalty))


def test_units_do_not_matter(x64):
    cov, deviation = correlation(100), np.geomspace(1e-3, 1e2, P)
    scale = np.outer(deviation, deviation)
    plain, _ = solve(cov, 0.1 * OFF)
    scaled, report = solve(cov * scale, 0.1 * OFF * scale, tol=1e-8)
    assert report.status == Status.CONVERGED
    assert_allclose(scaled.precision * scale, plain.precision, atol=1e-7)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("n", [5, P])
def test_no_minimum_is_not_convergence_even_at_a_small_residual(double, n):
    with jax.enable_x64(double):
        state, report = solve(correlation(n), 0 * OFF, tol=1e-2, max_steps=3000)
    assert report.status != Status.CONVERGED
    assert report.steps <= 3000
    assert np.isfinite(state.logdet)


@pytest.mark.parametrize("variance", [0, np.nan])
def test_a_bad_variance_ends_at_once(variance):
    cov = np.diag([variance] + [1.0] * (P - 1))
    _, report = solve(cov, 0.1 * OFF, tol=1e-4)
    assert report.status == Status.DIVERGED
    assert report.steps <= 1


def test_reports_the_step_limit_and_the_limit_of_float32():
    cov = correlation(100)
    _, report = solve(cov, 0.05 * OFF, tol=1e-4, max_steps=3)
    assert (report.status, report.steps) == (Status.STEP_LIMIT, 3)
    _, report = solve(cov, 0.05 * OFF, tol=1e-10)
    assert report.status == Status.ROUNDING
    assert report.residual < 1e-5
    assert report.steps < 2000


def test_one_variable():
    state, report = solve([[4.0]], [[1.0]], tol=1e-6)
    assert report.status == Status.CONVERGED
    assert_allclose(state.precision, [[0.2]], rtol=1e-6)


def test_members_of_a_batch_do_not_disturb_each_other(x64, strict):
    covs = np.stack([correlation(8), correlation(100), np.full((P, P), np.nan)])
    penalties = np.stack([0.05 * OFF, 0.3 * OFF, 0.3 * OFF])
    results = jax.vmap(solve)(covs, penalties)
    for i in range(2):
        assert_optimal(covs[i], penalties[i], *jax.tree.map(lambda x, i=i: x[i], results))
    assert results[1].status[2] == Status.DIVERGED


def test_lowers_for_accelerators():
    cov = jnp.eye(P)
    exported = jax.export.export(minimise, platforms=["cuda", "tpu"])
    assert exported(cov, cov, start(cov), jnp.float32(1e-4), 100).platforms == ("cuda", "tpu")
