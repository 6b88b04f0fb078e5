"""`tune`, and the page that it shares with `fit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import N, P, covariance, few_rows, gaussian
from scipy.linalg import block_diag, toeplitz

from bench import growth
from bench.agreement import agreement
from sgm_jax import Settings, Status, fit_covariance, sgm, tune
from sgm_jax.methods.problem import Layout
from sgm_jax.runtime.runners import Traced
from sgm_jax.tuning.config import configure, hyperparameters
from sgm_jax.tuning.folds import from_covariances
from sgm_jax.tuning.select import select

HUB = block_diag(growth.covariance("hub", 5), np.eye(P - 5))
TRUTHS = np.linalg.inv([HUB, toeplitz(0.97 ** np.arange(P))])
# Two plain chains, one that is rescaled, and one that gets a smaller ridge.
COVS, VALIDATIONS = (
    np.stack([covariance(s), covariance(s + 1), *(np.cov(gaussian(t, N, s).T) for t in TRUTHS)])
    for s in (0, 10)
)


def test_it_agrees_with_the_driver_under_vmap_and_scan_without_the_host():
    expected = fit_covariance(COVS, N, validation=VALIDATIONS)
    assert expected.ridge[3] < 0.05 and expected.correlation[2, 0, 0] > 10
    scan = jax.jit(lambda pairs: jax.lax.map(lambda pair: tune(pair[0], N, pair[1]), pairs))
    assert "callback" not in scan.lower((COVS, VALIDATIONS)).as_text()
    for found in (scan((COVS, VALIDATIONS)), jax.vmap(tune, (0, None, 0))(COVS, N, VALIDATIONS)):
        assert (found.status <= Status.ROUNDING).all()
        for name in ("lam0", "lam1", "ridge"):
            assert_allclose(getattr(found, name), getattr(expected, name), rtol=0.012)
        assert_allclose(found.precision, expected.precision, rtol=0.01, atol=0.02)


def test_it_repairs_like_the_driver_and_marks_bad_input():
    cov = np.cov(few_rows().T)
    expected = fit_covariance(cov, 8, lam0=0.3, lam1=0.01)
    found, bad = (tune(given, 8, lam0=0.3, lam1=0.01) for given in (cov, cov * np.nan))
    assert found.repaired and expected.repaired and found.converged
    assert_allclose(found.precision, expected.precision, atol=5e-3)
    assert bad.status == Status.INVALID and np.isnan(bad.precision).all()


def test_its_derivative_is_that_of_the_estimate_at_the_chosen_penalties():
    def size(estimate):
        return lambda cov: jnp.sum(jnp.sin(estimate(cov).precision))

    chosen = tune(COVS[0], N, VALIDATIONS[0])
    found = jax.grad(size(lambda cov: tune(cov, N, VALIDATIONS[0])))(COVS[0])
    expected = jax.grad(size(lambda cov: sgm(cov, N, chosen.lam0, chosen.lam1)))(COVS[0])
    assert_allclose(found, expected, atol=5e-3)
    found = jax.grad(size(lambda lam: tune(COVS[0], N, lam0=0.1, lam1=lam)))(0.01)
    assert np.isclose(found, jax.grad(size(lambda lam: sgm(COVS[0], N, 0.1, lam)))(0.01), 1e-2)


@pytest.mark.parametrize(
    "options", [{"method": "sgm-joint"}, {"method": "clime", "criterion": "ebic"}]
)
def test_padding_the_columns_changes_nothing(options):
    settings = Settings(**options, ridge=0.05, repair=False)

    def run(spare):
        scale = np.sqrt(np.outer(*[np.diag(COVS[0])] * 2))
        pair = (jnp.array(block_diag(m[0] / scale, np.eye(spare))) for m in (COVS, VALIDATIONS))
        p = P + spare
        sample = from_covariances(*pair, jnp.array(float(N)))
        hyper = hyperparameters(settings, jnp.array(True), p)
        config = configure(settings, Layout())
        return select(Traced(), config, sample._replace(mask=jnp.arange(p) < P), hyper)

    plain, padded = run(0), run(4)
    assert float(padded.choice.score) == pytest.approx(float(plain.choice.score), rel=1e-4)
    assert_allclose(padded.precision[:P, :P], plain.precision, atol=1e-3)


def test_solvers_schedules_batches_and_orders_give_the_same_graph():
    assert min(agreement(n=400, p=30, replicates=16).values()) >= 0.95
