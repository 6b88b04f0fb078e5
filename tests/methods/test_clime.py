import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

from sgm_jax.methods.clime import ClimeProblem, solve_clime
from sgm_jax.solver.solution import Status

P = 12  # Most tests share one shape, and so one compilation.
solve = jax.jit(ClimeProblem.solve)


def correlation(n, p=P, seed=0):
    noise = np.random.default_rng(seed).standard_normal((n, p + 1))
    return np.corrcoef((noise[:, 1:] + 0.6 * noise[:, :-1]).T)


def highs(cov, lam, j):
    """The least |theta|_1 of column j, or infinity if it is infeasible."""
    target, split = np.eye(len(cov))[j], np.hstack([cov, -cov])
    bounds = np.concatenate([lam + target, lam - target])
    result = linprog(np.ones(2 * len(cov)), np.vstack([split, -split]), bounds, method="highs")
    assert result.status in (0, 2)
    return result.fun if result.status == 0 else np.inf


def assert_optimal(columns, cov, lam, tol, every=1):
    columns = np.asarray(columns, np.float64)
    assert np.abs(cov @ columns - np.eye(len(cov))).max() <= lam + tol
    best = [highs(cov, lam, j) for j in range(0, len(cov), every)]
    np.testing.assert_allclose(np.abs(columns).sum(0)[::every], best, rtol=10 * tol, atol=tol)


def duplicated():
    twice = np.arange(P) // 2
    return correlation(40)[np.ix_(twice, twice)] + 0.01 * np.eye(P)


COVARIANCES = {
    "tall": correlation(60),
    "wide": correlation(6) + 0.03 * np.eye(P),
    "identity": np.eye(P),
    "duplicates": duplicated(),
    "equicorrelated": 0.5 + 0.5 * np.eye(P),
    "autoregressive": 0.5 ** np.abs(np.subtract.outer(range(P), range(P))),
    "unequal variances": correlation(60) * np.outer(*2 * [np.geomspace(0.3, 3, P)]),
}


@pytest.mark.parametrize("lam", [0.0, 0.05, 1 / 3, 1.0, 2.0])
@pytest.mark.parametrize("name", COVARIANCES)
def test_agrees_with_highs(name, lam, x64, strict):
    solution = solve_clime(COVARIANCES[name], lam, symmetric=False)
    assert solution.converged and solution.residual <= 1e-10
    assert_optimal(solution.precision, COVARIANCES[name], lam, 1e-8, every=3)


@pytest.mark.parametrize("name", COVARIANCES)
def test_float32_agrees_with_highs(name, strict):
    solution = solve_clime(COVARIANCES[name], 0.05, symmetric=False)
    assert solution.converged and solution.precision.dtype == jnp.float32
    assert_optimal(solution.precision, COVARIANCES[name], 0.05, 1e-4, every=3)


def test_warm_starts_go_both_ways_through_tiles_and_widths(strict):
    cov = correlation(60, 100) + 0.02 * np.eye(100)
    path = ClimeProblem(jnp.asarray(cov))
    state, widest = path.start(), 0
    for lam in [0.3, 0.1, 0.05, 0.06, 0.3]:
        state, report = solve(path, state, lam, 1e-4, 10_000)
        assert report.status == Status.CONVERGED.value
        assert_optimal(state.theta.T, cov, lam, 1e-4, every=33)
        widest = max(widest, np.count_nonzero(state.theta, axis=1).max())
    assert widest > 50
    _, again = solve(path, state, 0.3, 1e-4, 10_000)
    assert again.status == Status.CONVERGED.value and again.steps == 0


def test_estimate_keeps_the_smaller_of_each_pair():
    cov = COVARIANCES["tall"]
    raw = np.asarray(solve_clime(cov, 0.1, symmetric=False).precision)
    state = ClimeProblem(jnp.asarray(cov)).start()._replace(theta=jnp.asarray(raw.T))
    estimate = np.asarray(ClimeProblem(jnp.asarray(cov)).estimate(state))
    np.testing.assert_array_equal(estimate, estimate.T)
    np.testing.assert_array_equal(estimate, np.where(np.abs(raw) <= np.abs(raw.T), raw, raw.T))
    assert (estimate == 0).any()


@pytest.mark.parametrize("name", COVARIANCES)
def test_top_gives_a_diagonal_estimate(name):
    cov = COVARIANCES[name]
    top = float(ClimeProblem(jnp.asarray(cov)).lambda_max())
    columns = np.asarray(solve_clime(cov, top, symmetric=False).precision)
    np.testing.assert_array_equal(columns, np.diag(np.diag(columns)))
    if name == "tall":
        assert np.triu(solve_clime(cov, 0.98 * top, symmetric=False).precision, 1).any()


@pytest.mark.parametrize("units", [1e-8, 1e8])
def test_units_do_not_matter(units):
    plain, scaled = (solve_clime(s * COVARIANCES["tall"], 0.1, symmetric=False) for s in (1, units))
    assert scaled.converged
    np.testing.assert_allclose(scaled.precision * units, plain.precision, atol=1e-4)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("lam", [0.0, 0.1, 0.2, 0.45])
def test_singular_covariance_is_solved_or_reported_infeasible(lam, double):
    cov = correlation(7)
    feasible = all(np.isfinite(highs(cov, lam, j)) for j in range(P))
    with jax.enable_x64(double):
        solution = solve_clime(cov, lam, symmetric=False)
    assert int(solution.status) == (Status.CONVERGED if feasible else Status.DIVERGED)
    if feasible:
        assert_optimal(solution.precision, cov, lam, 1e-4, every=3)


def test_each_member_of_a_batch_has_its_own_status(strict):
    good = COVARIANCES["tall"]
    broken = good.copy()
    broken[1, 2] = np.nan
    cases = [
        (good, 0.3, 1e-4, 100, Status.CONVERGED),
        (good, 0.3, 1e-12, 100, Status.ROUNDING),
        (good, 0.1, 1e-4, 1, Status.STEP_LIMIT),
        (good, 0.1, 1e-4, 0, Status.STEP_LIMIT),
        (good, 0.0, 1e-4, 100, Status.TOO_NARROW),
        (0 * good, 0.3, 1e-4, 100, Status.DIVERGED),
        (broken, 0.3, 1e-4, 100, Status.INVALID),
        (good, -0.1, 1e-4, 100, Status.INVALID),
        (good, np.nan, 1e-4, 100, Status.INVALID),
    ]
    *given, expected = (np.array(field) for field in zip(*cases, strict=True))
    batch = jax.vmap(
        lambda cov, lam, tol, steps: solve_clime(
            cov, lam, tol=tol, max_steps=steps, symmetric=False, width=6
        )
    )(*given)
    np.testing.assert_array_equal(batch.status, expected)
    assert_optimal(batch.precision[0], good, 0.3, 1e-4)


def test_one_variable():
    np.testing.assert_allclose(solve_clime(jnp.array([[4]]), 0.2).precision, [[0.2]], rtol=1e-6)


def test_lowers_for_accelerators():
    cov = jax.ShapeDtypeStruct((P, P), jnp.float32)
    exported = jax.export.export(solve_clime, platforms=["cuda", "tpu"])(cov, 0.1)
    assert "callback" not in exported.mlir_module()
