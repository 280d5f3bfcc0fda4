"""Local TE: its mean, its timing, and the order of its rows."""

import numpy as np
import polars as pl
import pytest

from market_te import InputError, estimate_local_te, influence
from tests.support.change_market import add_edge, simulate_values


@pytest.mark.parametrize(
    ("kind", "options"),
    [("normal", {}), ("sparse", {"estimator": "gbm"}), ("counts", {"period": 10})],
)
def test_mean_is_te_of_pair_alone_and_values_locate_edge(kind, options):
    values = add_edge(simulate_values(kind, 1500, 3), 2, 0, 3, slice(500, 1200))
    local_te = estimate_local_te(values, 2, "0", lags=5, **options)
    expected = influence(values[:, [0, 2]], lags=5, **options).te[1, 0]
    assert np.flatnonzero(np.isnan(local_te)).tolist() == list(range(5))
    assert np.nanmean(local_te) == pytest.approx(expected)
    assert local_te[500:1200].mean() > 1.5 * expected > 0.03
    assert np.nanmean(np.delete(local_te, np.s_[500:1200])) < 0


def test_values_follow_exact_gaussian_log_likelihood_ratio():
    values = add_edge(simulate_values("normal", 2000, 2), 0, 1, 1, slice(None))
    source, target = values[:-1, 0], values[1:, 1]
    exact = np.log(2) / 2 + target**2 / 4 - (target - source) ** 2 / 2
    local_te = estimate_local_te(values, 0, 1, "gbm", lags=1)
    assert np.corrcoef(local_te[1:], exact)[0, 1] > 0.9


def test_pair_with_no_edge_has_one_small_value():
    values = add_edge(simulate_values("normal", 600, 2), 0, 1, 1, slice(None))
    local_te = estimate_local_te(values, 1, 0, "gbm", lags=2)
    assert np.isnan(local_te[:2]).all()
    assert local_te[2:] == pytest.approx(influence(values, "gbm", 2).te[1, 0])
    assert local_te[2] < 0.002


def test_rows_keep_their_order_across_gaps_and_trials():
    values = add_edge(simulate_values("counts", 800, 2), 0, 1, 2, slice(None))
    times = np.arange(800) + 100 * (np.arange(800) >= 300)
    frame = pl.DataFrame(values, schema=["A", "B"]).with_columns(time=times)
    local_te = estimate_local_te(frame, "A", "B", lags=2)
    assert np.flatnonzero(np.isnan(local_te)).tolist() == [0, 1, 300, 301]
    np.testing.assert_array_equal(
        estimate_local_te(frame.reverse(), "A", "B", lags=2), local_te[::-1]
    )
    trials = [values[:300], values[300:]]
    np.testing.assert_array_equal(estimate_local_te(trials, 0, 1, lags=2), local_te)


def test_default_lags_suit_short_data():
    values = add_edge(simulate_values("counts", 400, 2), 0, 1, 2, slice(None))
    assert np.nanmean(estimate_local_te(values, 0, 1)) == pytest.approx(influence(values).te[0, 1])


def test_invalid_input_is_rejected():
    values = simulate_values("normal", 600, 3)
    values[:, 2] = 0
    for arguments, message in [
        ((0, 7), "no ticker '7'"),
        ((0, "0"), "must differ"),
        ((0, 2), "with 2, which is constant"),
        ((0, 1, "granger"), "needs a learner"),
    ]:
        with pytest.raises(InputError, match=message):
            estimate_local_te(values, *arguments, lags=2)
