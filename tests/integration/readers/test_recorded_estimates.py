"""Known estimates on recorded data. These tests skip if the data is absent."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from market_te import bin_events, consistency, influence, read_events
from market_te.config.signals import Signal


def test_spy_leads_constituents_at_one_second_lag(recorded_data_directory):
    bins = bin_events(
        read_events(f"{recorded_data_directory}/lean/equity/usa/second/*/20131008*"), "mid"
    )
    result = influence(bins.select("time", "SPY", "IBM", "AIG", "BAC"), "gbm")
    assert np.all(result.q_value[0, 1:] < 1e-6)
    assert np.all(result.lag[0, 1:] == 1)
    assert np.all(result.te[0, 1:] > 4 * result.te[1:, 0])


def test_non_overlapping_segments_have_no_edges(recorded_data_directory):
    counts = bin_events(
        read_events(f"{recorded_data_directory}/lean/equity/usa/tick/*/20131007_trade.zip")
    )
    segments = counts.drop("time").to_numpy()[: 32 * 7000].reshape(32, 7000, 4)[:, :3120]
    result = influence(segments[np.arange(32), :, np.arange(32) % 4].T)
    assert len(result.edges()) == 0


def test_conditioning_on_spy_removes_its_nonlinear_effect(recorded_data_directory):
    paths = (
        f"{recorded_data_directory}/lean/equity/usa/second/*/2013100{day}*" for day in (7, 8, 9)
    )
    days = [bin_events(read_events(path), "mid") for path in paths]
    result = influence(days, "gbm", lags=30, given=["SPY"])
    assert max(result["IBM", "BAC"].te, result["AIG", "BAC"].te) < 0.0004
    assert 0.008 < result["SPY", "BAC"].te < 0.02


def test_absolute_daily_returns_have_edges_unless_shifted(recorded_data_directory):
    closes = pl.read_csv(recorded_data_directory / "daily" / "closes.csv").drop("date").to_numpy()
    sizes = np.abs(np.diff(np.log(closes), axis=0))
    sizes[sizes > 0.6] = np.nan  # splits
    assert len(influence(sizes, "gbm", lags=5).edges()) >= 35
    shifted = np.stack(
        [np.roll(column, 280 * index) for index, column in enumerate(sizes.T)], axis=1
    )
    assert influence(shifted, "gbm", lags=5).edges().is_empty()


@pytest.mark.parametrize(
    ("name", "bin_count", "min_consistency"), [("mid", 3720, 0.55), ("orders", 3120, 0.48)]
)
def test_top_8_rankings_are_consistent_across_windows(
    recorded_data_directory, name, bin_count, min_consistency
):
    by_second = Signal.model_validate({"measure": name, "bin": "1s", "window": "1h", "step": "1h"})
    bins = bin_events(read_events(recorded_data_directory / "taq" / "quotes.parquet"), by_second)
    results = [
        influence(bins.slice(600 + index * bin_count, bin_count), "gbm") for index in range(6)
    ]
    scores = [consistency(*pair) for pair in pairwise(results)]
    assert np.mean([(score.row, score.column) for score in scores]) > min_consistency
    assert min(len(result.edges()) for result in results) > 600
    if name == "mid":
        forward, backward = (
            np.mean([result[pair].te for result in results])
            for pair in (("BHI", "ESV"), ("ESV", "BHI"))
        )
        assert forward == pytest.approx(0.02, abs=0.004)
        assert backward < 0.7 * forward


def test_spy_stays_a_direct_source_when_days_are_pooled(recorded_data_directory):
    paths = (
        f"{recorded_data_directory}/lean/equity/usa/second/*/2013100{day}*" for day in (7, 8, 9)
    )
    days = [bin_events(read_events(path), "mid") for path in paths]
    for values in (days[1], days):
        direct = influence(values, "gbm", lags=20).direct
        assert min(direct["SPY", target].te for target in ("IBM", "AIG", "BAC")) > 0.002
        assert direct["SPY", "IBM"].q_value < 1e-20


def test_currency_rankings_at_100_ms_are_consistent_across_windows(recorded_data_directory):
    signal = Signal.model_validate({"measure": "mid", "bin": "100ms", "window": "6m", "step": "6m"})
    events = read_events(recorded_data_directory / "fx" / "2018-03-21.parquet")
    bins = bin_events(events.filter(pl.col("time").cast(pl.Datetime("ns")).dt.hour() == 13), signal)
    results = [influence(bins.slice(3720 * index, 3720), "gbm") for index in range(4)]
    scores = [consistency(*pair) for pair in pairwise(results)]
    assert np.mean([(score.row, score.column) for score in scores]) > 0.79
    assert 0.3 < np.mean(results[0].edges()["sign"].to_numpy() < 0) < 0.7
