import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import N, P, edge_counts, rows

from sgm_jax import Compute, DataWarning, SimpleGraphMaker, bootstrap, fit
from sgm_jax.study.graphs import chain

RNG = np.random.default_rng(5)
SITE, AGE = np.arange(N) * 4 // N, RNG.integers(18, 80, N)
DESIGN = np.column_stack([np.eye(4)[SITE], AGE])
TABLE = rows() + DESIGN @ (RNG.standard_normal((5, P)) * [[3], [3], [3], [3], [0.1]])
KNOWN = pd.DataFrame({"site": np.array(list("wxyz"))[SITE], "age": AGE})


@pytest.fixture(scope="module")
def result():
    return fit(TABLE, covariates=KNOWN)


def test_the_fit_is_of_the_least_squares_residuals(result):
    residuals = TABLE - DESIGN @ np.linalg.lstsq(DESIGN, TABLE)[0]
    fitted = result.correlation * np.outer(result.scale, result.scale)
    assert_allclose(fitted, residuals.T @ residuals / (N - 5), atol=1e-4)
    assert_allclose(result.location, TABLE.mean(axis=0))
    true, false = edge_counts(result.precision, chain(P))
    assert (true, result.covariates, result.effective_n) == (P - 1, 4, N - 4) and false <= 8


@pytest.mark.parametrize(
    "given",
    [np.column_stack([SITE, AGE]), DESIGN, {"s": pd.Categorical(SITE), "a": AGE * 1e9 + 1e12}],
    ids=["site numbers", "collinear dummies", "a mapping in large units"],
)
def test_any_coding_of_the_covariates_gives_the_same_fit(result, given):
    assert_allclose(fit(TABLE, covariates=given).precision, result.precision, atol=1e-3)


def test_each_replicate_may_have_its_own(result):
    batch = fit([TABLE, rows()], covariates=[KNOWN, AGE], compute=Compute(chunk_size=1))
    assert_allclose(batch.precision[0], result.precision, atol=1e-3)
    assert batch.covariates.tolist() == [4, 1]


def test_an_outlier_and_gaps_do_not_bend_the_regression(result):
    table = np.where(RNG.random(TABLE.shape) < 0.05, np.nan, TABLE)
    table[3, 2] = 1e7
    with pytest.warns(DataWarning, match="outliers in columns 2,"):
        spoiled = fit(table, covariates=KNOWN)
    assert_allclose(spoiled.scale, result.scale, rtol=0.12)
    assert edge_counts(spoiled.precision, chain(P))[0] == P - 1


def test_validation_rows_have_their_own_regression():
    other = rows(10) + TABLE - rows()
    found = fit(TABLE, validation=other, covariates=KNOWN, validation_covariates=KNOWN)
    assert found.score == pytest.approx(fit(rows(), validation=rows(10)).score, rel=0.03)


def test_the_bootstrap_and_the_estimator_take_them(result):
    plain = fit(rows(), lam0=result.lam0, lam1=result.lam1)
    frequency = bootstrap(TABLE, result, covariates=KNOWN, draws=4).frequency
    assert np.diag(frequency, 1).min() > 0.7
    assert frequency.sum() < 1.3 * bootstrap(rows(), plain, draws=4).frequency.sum()
    model = SimpleGraphMaker().fit(TABLE, covariates=KNOWN)
    score = SimpleGraphMaker().fit(rows()).score(rows())
    assert model.score(TABLE, covariates=KNOWN) == pytest.approx(score, rel=0.01)
    for call in (lambda: bootstrap(TABLE, result), lambda: model.score(TABLE)):
        with pytest.raises(ValueError, match="the fit had covariates"):
            call()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"covariates": AGE[1:]}, "one row for each of 200"),
        ({"covariates": np.where(AGE[7] == AGE, np.nan, AGE)}, "have no finite value"),
        ({"covariates": np.arange(N).astype(str)}, "too few rows: data, beyond its covariates"),
        ({"covariates": AGE, "validation": rows(1)}, "validation_covariates"),
    ],
)
def test_bad_covariates_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(TABLE, **options)
