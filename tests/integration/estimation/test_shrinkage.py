"""Shrinkage across a window's pairs, through `influence`. All series are simulated."""

from itertools import combinations

import numpy as np
import pytest
from scipy import special

from market_te import consistency, influence

BIN_COUNT, LAGS = 3000, 10


def simulate_currency_pairs(seed, lagged_fraction=0.6):
    """Return (time, 21): the pairs of seven currencies. Part of each move comes a bin late."""
    rng = np.random.default_rng(seed)
    moves = rng.normal(size=(BIN_COUNT, 7)) * np.linspace(0.4, 0.8, 7)
    base, quote = np.transpose(list(combinations(range(7), 2)))
    rates = moves[:, base] - moves[:, quote]
    return rates + lagged_fraction * np.roll(rates, 1, axis=0) + rng.normal(size=rates.shape)


@pytest.fixture(scope="module")
def currency_result():
    return influence(simulate_currency_pairs(0), "gbm", LAGS)


def test_market_without_low_rank_is_ranked_better_than_by_regression(currency_result):
    reference = influence(
        np.vstack([simulate_currency_pairs(seed) for seed in range(1, 9)]), "granger", 2
    )
    regression = influence(simulate_currency_pairs(0), "granger", 2)
    errors = [
        np.nanmean(np.square(graph.te - reference.te)) for graph in (currency_result, regression)
    ]
    assert errors[0] < 0.7 * errors[1]
    is_close = reference.te > np.nanquantile(reference.te, 0.9)
    assert currency_result.te[is_close].mean() == pytest.approx(
        reference.te[is_close].mean(), rel=0.25
    )
    misses = np.abs(currency_result.te - reference.te) / currency_result.standard_error
    assert np.mean(misses[is_close] < 2) >= 0.9


def test_inverting_tickers_changes_only_the_signs(currency_result):
    signs = np.random.default_rng(0).choice([-1, 1], 21)
    result = influence(simulate_currency_pairs(0) * signs, "gbm", LAGS)
    is_edge = currency_result.q_value <= 0.01
    assert 0.2 < np.mean(result.sign[is_edge] < 0) < 0.8
    np.testing.assert_array_equal(
        result.sign[is_edge], (currency_result.sign * np.outer(signs, signs))[is_edge]
    )
    log_p_values = (np.log(graph.p_value[is_edge]) for graph in (result, currency_result))
    np.testing.assert_allclose(*log_p_values, rtol=0.05)
    np.testing.assert_allclose(result.te[is_edge], currency_result.te[is_edge], rtol=0.1)


def test_every_edge_has_a_te_that_fits_its_p_value(currency_result):
    for graph in (currency_result, currency_result.direct):
        is_edge = graph.q_value <= 0.05
        implied_te = special.ndtri(graph.p_value[is_edge] / 2) ** 2 / 2 / graph.rows
        assert np.all(graph.te[is_edge] > 0.24 * implied_te)
    assert currency_result.significant > 50


def test_correlation_alone_gives_no_consistent_ranking():
    windows = [simulate_currency_pairs(seed, lagged_fraction=0) for seed in range(2)]
    score = consistency(*(influence(window, "gbm", LAGS) for window in windows))
    assert max(score.row, score.column) < score.chance + 0.1


def test_te_rises_with_an_added_edge_as_that_of_the_pair_alone():
    values, rises = simulate_currency_pairs(0)[:, :12], []
    for slope in (0, 0.04, 0.08, 0.12, 0.16):
        changed = values.copy()
        changed[1:, 1] += slope * values[:-1, 0]
        rises.append([influence(data, "gbm", LAGS).te[0, 1] for data in (changed, changed[:, :2])])
    among_all, alone = np.transpose(rises)
    assert np.all(np.diff(among_all) > 0)
    ratios = (among_all - among_all[0])[2:] / (alone - alone[0])[2:]
    assert 0.6 < ratios.min() <= ratios.max() < 1.25
