"""A pair's values are those of the rows that both tickers have. All series are simulated."""

import numpy as np
import pytest
from scipy import signal

from market_te import influence

BIN_COUNT, GAP_START, LAGS = 3720, 2080, 20


def simulate_edge(ticker_count, is_count=False):
    """Return (time, ticker) in which only ticker 0 moves ticker 1."""
    rng = np.random.default_rng(ticker_count)
    if is_count:
        values = rng.poisson(2.0, (BIN_COUNT, ticker_count)).astype(float)
        values[1:, 1] = rng.poisson(1.5 + 0.25 * values[:-1, 0])
        return values
    values = rng.normal(size=(BIN_COUNT, ticker_count))
    values[1:, 1] += 0.2 * values[:-1, 0]
    return values


def add_gap_and_shock(values, missing, shocked):
    """Return `values` with the ticker `missing` absent, while `shocked` is large and persistent."""
    noise = np.random.default_rng(0).normal(size=BIN_COUNT - GAP_START)
    shock = 100 * signal.lfilter([1], [1, -0.9], noise)
    changed = values.copy()
    changed[GAP_START:, missing] = np.nan
    changed[GAP_START:, shocked] = np.abs(shock).round() if values.min() >= 0 else shock
    return changed


@pytest.mark.parametrize(("missing", "shocked"), [(0, 1), (1, 0)], ids=["source", "target"])
@pytest.mark.parametrize(("ticker_count", "is_count"), [(2, False), (2, True), (10, False)])
def test_gap_does_not_erase_an_edge(missing, shocked, ticker_count, is_count):
    values = simulate_edge(ticker_count, is_count)
    expected = influence(values[:GAP_START], "gbm", LAGS)
    result = influence(add_gap_and_shock(values, missing, shocked), "gbm", LAGS)
    assert result.te[0, 1] == pytest.approx(expected.te[0, 1], rel=0.05)
    assert result.normalized[0, 1] == pytest.approx(expected.normalized[0, 1], rel=0.05)
    assert np.log(result.p_value[0, 1]) == pytest.approx(np.log(expected.p_value[0, 1]), rel=0.05)
    assert result.direct.te[0, 1] == pytest.approx(expected.direct.te[0, 1], rel=0.2)
    assert result.edges(0.01).select("source", "target").rows() == [("0", "1")]


@pytest.mark.parametrize("given", [None, "market", ["5"]])
def test_gap_does_not_create_an_edge(given):
    """The source moves with the target, so it could correct a model fitted to the shock."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(BIN_COUNT, 8))
    values[:, 1] += values[:, 0]
    result = influence(add_gap_and_shock(values, 0, 1), "gbm", LAGS, given=given)
    assert result.te[0, 1] < 0.001
    assert min(result.q_value[0, 1], result.direct.q_value[0, 1]) > 0.05


def test_gap_in_a_parent_does_not_distort_other_direct_edges():
    values = simulate_edge(4)
    values[2:, 1] += 0.5 * values[:-2, 2]
    expected = influence(values[:GAP_START], "gbm", LAGS).direct
    result = influence(add_gap_and_shock(values, 2, 0), "gbm", LAGS).direct
    np.testing.assert_allclose(result.te[[0, 2], 1], expected.te[[0, 2], 1], rtol=0.1)


def test_gap_in_a_given_ticker_does_not_erase_an_edge():
    values = simulate_edge(3)
    expected = influence(values[:GAP_START], "gbm", LAGS, given=["2"])
    result = influence(add_gap_and_shock(values, 2, 1), "gbm", LAGS, given=["2"])
    assert result.te[0, 1] == pytest.approx(expected.te[0, 1], rel=0.05)


def test_pair_is_not_estimated_if_one_ticker_is_constant_on_the_shared_rows():
    values = add_gap_and_shock(simulate_edge(3), 0, 1)
    values[:GAP_START, 1] = 0
    result = influence(values, "gbm", LAGS)
    assert np.argwhere(np.isnan(result.te) & ~np.eye(3, dtype=bool)).tolist() == [[0, 1], [1, 0]]
