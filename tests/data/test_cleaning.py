"""The host's steps, which need no compilation, and so are tried on many tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import rows

from bench.growth import covariance
from bench.problems import random_table
from sgm_jax import Settings
from sgm_jax.data import dependence, outliers, splits
from sgm_jax.data.cleaning import clean_rows
from sgm_jax.data.scores import standardise

RNG = np.random.default_rng(0)
ANSWERS = np.digitize(rows(), [-1.5, -0.5, 0.5, 1.5]) + 1.0


def clean(table):
    return clean_rows([table], [None], None, range(table.shape[1]), Settings())


def test_gaussian_tables_are_left_as_they_are_and_get_no_note():
    touched = 0
    for seed in range(500):
        table = random_table(seed, gaps=False)
        cleaned = clean(table)
        same = np.allclose(cleaned.rows, (table - table.mean(0)) / table.std(0, ddof=1))
        touched += (
            not same or bool(cleaned.metadata.notes) or cleaned.metadata.effective_n < len(table)
        )
    assert touched <= 2


@pytest.mark.parametrize(
    ("table", "codes"),
    [
        (ANSWERS, [9]),
        (ANSWERS, [98, 99]),
        (1.0 * (ANSWERS > 3), [-99]),
        (rows(), [-999, 77]),
        (rows(), [40]),
    ],
)
def test_codes_are_found_in_every_cell(table, codes):
    coded = RNG.random(table.shape) < 0.05
    found, cells = outliers.missing_codes(np.where(coded, RNG.choice(codes, table.shape), table))
    assert found == codes
    assert_array_equal(cells, coded)


def test_a_code_is_found_behind_a_larger_outlier():
    table = rows()
    table[:20, 0], table[20, 0] = 999, 12345
    assert outliers.missing_codes(table)[0] == [999]


def test_real_values_are_not_codes():
    counts = RNG.negative_binomial(0.3, RNG.uniform(0.02, 0.6, 300), (60, 300)).astype(float)
    doses = RNG.choice([0.0, 1, 10, 100], (200, 3))
    for table in (counts, doses, ANSWERS, np.minimum(rows(), 1.5), np.exp(3 * rows())):
        assert outliers.missing_codes(table) == ([], None)
    ages = np.c_[np.where(RNG.random(ANSWERS.shape) < 0.1, 99, ANSWERS), np.arange(200) // 2]
    assert not outliers.missing_codes(ages)[1][:, -1].any()


def test_a_rare_binary_item_is_not_clipped():
    table = np.c_[rows(), np.arange(200) % 50 == 0]
    assert outliers.bound(table).table is table


def test_a_subgroup_keeps_its_size():
    table = rows(n=1000)
    table[::16, :2] += 60
    assert_allclose(clean(table).metadata.scale, table.std(axis=0, ddof=1), rtol=0.05)


def test_copies_are_told_from_rows_that_repeat_by_chance():
    for table in (rows(), ANSWERS):
        assert_array_equal(dependence.copies(np.tile(table, (2, 1))), np.tile(np.arange(200), 2))
    for table in (ANSWERS[:, :3], 1.0 * (rows() > 1.5)):
        assert dependence.copies(table).max() >= 195


@pytest.mark.parametrize("memory", [0.5, 0.8])
def test_the_effective_rows_of_a_series_are_bartletts(memory):
    series = RNG.standard_normal((2000, 20))
    for t in range(1, 2000):
        series[t] += memory * series[t - 1]
    found = dependence.examine(standardise(series).values)
    assert found.memory == pytest.approx((1 + memory**2) / (1 - memory**2), rel=0.1)
    assert len(found.starts) == 1 and not found.drifting.any()


@pytest.mark.parametrize("starts", [[0, 200], [0, 30, 170, 300], list(range(0, 400, 40))])
def test_every_fold_holds_its_share_of_every_site(starts):
    site = np.searchsorted(starts, np.arange(400), "right") - 1
    table = rows(n=400, p=30) + RNG.standard_normal((len(starts), 30))[site]
    found = dependence.examine(standardise(table).values)
    assert_allclose(found.starts, starts, atol=2)
    held_out = splits.contiguous(found, 5)[:5, 1]
    assert_allclose(held_out @ np.eye(len(starts))[site] / np.bincount(site), 0.2, atol=0.07)


def test_subscale_totals_and_a_grand_total_are_all_isolated():
    table = np.c_[ANSWERS, ANSWERS.reshape(200, 3, 4).sum(axis=2), ANSWERS.sum(axis=1)]
    assert np.flatnonzero(~clean(table).rows.any(axis=0)).tolist() == [12, 13, 14, 15]


@pytest.mark.parametrize("n", [400, 1000, 2000])
def test_a_hub_is_no_total(n):
    for _ in range(20):
        assert not clean(
            RNG.multivariate_normal(np.zeros(50), covariance("hub", 50), n)
        ).metadata.notes


def test_a_few_huge_rows_make_no_total():
    for seed in range(20):
        assert clean(np.exp(10 * rows(seed, 400, 50))).rows.any(axis=0).all()


def test_log_ratios_get_back_the_correlations_of_the_parts():
    logs = rows(n=20_000, p=15)
    restored = clean(logs - logs.mean(axis=1, keepdims=True)).rows
    assert_allclose(np.corrcoef(restored.T), np.corrcoef(logs.T), atol=0.04)
