import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from sgm_jax.study.graphs import chain, diamond, grid, hub, scale_free, star
from sgm_jax.study.theory import TheoremConstants, irrepresentability, theorem_constants


def random_precision(seed, p=7):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(size=(p, p)) * (rng.random((p, p)) < 0.4), k=1)
    edges = upper + upper.T
    return edges + np.diag(rng.uniform(0.2, 2, p) - np.linalg.eigvalsh(edges)[0])


def explicit_norms(precision, method):
    sigma, eye = np.linalg.inv(precision), np.eye(len(precision))
    gamma = {
        "glasso": np.kron(sigma, sigma),
        "dtrace": (np.kron(sigma, eye) + np.kron(eye, sigma)) / 2,
    }[method]
    support = precision.ravel() != 0
    inverse = np.linalg.inv(gamma[support][:, support])
    return [np.abs(a).sum(axis=1).max() for a in (inverse, gamma[~support][:, support] @ inverse)]


@pytest.mark.parametrize(
    ("graph", "method", "threshold"),
    [
        (diamond, "glasso", 0.207107),
        (diamond, "dtrace", 0.315636),
        (partial(star, 4), "glasso", 0.414214),
        (partial(star, 4), "dtrace", 0.568046),
    ],
)
def test_the_condition_fails_from_the_known_correlation(graph, method, threshold):
    root = brentq(lambda rho: irrepresentability(graph(rho), method) - 1, 0.05, 0.65)
    assert root == pytest.approx(threshold, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("method", ["glasso", "dtrace"])
def test_irrepresentability_matches_kronecker_products(method, seed):
    precision = random_precision(seed)
    _, expected = explicit_norms(precision, method)
    assert_allclose(irrepresentability(precision, method), expected, rtol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_constants_match_their_definitions(seed):
    precision = random_precision(seed)
    expected = [
        np.linalg.norm(precision, 1),
        min(abs(entry) for entry in precision.flat if entry),
        *explicit_norms(precision, "dtrace"),
        max(np.count_nonzero(column) for column in precision.T),
        np.count_nonzero(precision),
        1 / np.linalg.norm(np.linalg.inv(precision), 2),
    ]
    assert_allclose(theorem_constants(precision), expected, rtol=1e-10)


@pytest.mark.parametrize(("psi", "s", "eigenvalue"), [(0.1, 100, 5.0), (0.4, 10, 0.05)])
def test_bounds_match_the_theorem_as_printed(psi, s, eigenvalue):
    m, g, h, d, u, lam1 = 2.5, 1.7, 1.3, 4, 1e-4, 1e-3
    constants = TheoremConstants(m, psi, g, h, d, s, eigenvalue)
    margin = psi / (2 * h + 1 + d * g * psi * (1 + h))
    slope, width = 2 * (2 / psi + d * g) * g, min(np.sqrt(s), d)
    limits = [1 / (2 * d * g), psi**2 / (2 * g * (2 + d * g * psi)), eigenvalue / (width * slope)]
    assert_allclose(constants.u_bound(), margin / 2)
    assert_allclose(constants.lam0_bound(u), (margin - 2 * u) / (5 * m))
    assert_allclose(constants.lam1_bound(), min(limits))
    assert_allclose(constants.error_bounds(lam1), slope * lam1 * np.array([1, np.sqrt(s), width]))


@pytest.mark.parametrize("build", [chain, grid, star, hub, scale_free])
def test_default_graphs_satisfy_the_condition(build):
    assert irrepresentability(build(100), "glasso") < 1


def test_empty_and_complete_graphs_satisfy_the_condition():
    assert irrepresentability(np.eye(3)) == 0
    assert irrepresentability(np.eye(200) + 1) == 0
    assert theorem_constants(np.eye(3) + 1).irrepresentability == 0


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
def test_rounding_noise_is_not_support(scale):
    exact = scale * grid(16)
    noisy = np.linalg.inv(np.linalg.inv(exact))
    assert np.count_nonzero(noisy) > np.count_nonzero(exact)
    assert_allclose(theorem_constants(noisy), theorem_constants(exact), rtol=1e-10)


def test_support_ignores_units_and_follows_the_tolerance():
    units = np.logspace(-5, 5, 4)
    assert theorem_constants(chain(4) * np.outer(units, units)).support_size == 10
    assert theorem_constants(chain(4, 1e-6)).support_size == 10
    assert theorem_constants(chain(4, 1e-6), tolerance=1e-5).support_size == 4


def test_a_hundred_variables_need_a_sliver_of_the_whole_hessian():
    precision = grid(100)
    tracemalloc.start()
    try:
        theorem_constants(precision)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    whole_hessian = precision.size * precision.nbytes
    assert peak < whole_hessian / 50


@pytest.mark.parametrize("function", [irrepresentability, theorem_constants])
@pytest.mark.parametrize(
    ("precision", "cause"),
    [
        (np.ones(3), "square"),
        (np.ones((2, 3)), "square"),
        (np.ones((0, 0)), "non-empty"),
        ([[1, np.nan], [np.nan, 1]], "finite"),
        ([[1, 0.2], [0.1, 1]], "symmetric"),
        ([[1, 2], [2, 1]], "positive definite"),
        (np.ones((2, 2)), "positive definite"),
        (-np.eye(2), "positive definite"),
        (np.kron(np.eye(2), np.eye(100) + 1), r"20,000 entries.* 12\.8 GB"),
    ],
)
def test_bad_matrices_are_refused(function, precision, cause):
    with pytest.raises(ValueError, match=cause):
        function(precision)


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="method"):
        irrepresentability(np.eye(2), "clime")
    with pytest.raises(ValueError, match="tolerance"):
        irrepresentability(np.eye(2), tolerance=-1.0)
