"""`rolling` against `influence` and against the monitor's stored windows."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from market_te import InputError, bin_events, influence, open_store, read_events, rolling
from tests.support.market_data import drop_trailing_silence


def test_rolling_equals_influence_on_each_window(events_file):
    bins = bin_events(read_events(events_file))
    results = rolling(bins, window="5m", step=timedelta(minutes=3), period=10)
    assert results.ends.dt.strftime("%H:%M").to_list() == ["14:33", "14:36", "14:39"]
    window = bins.filter(pl.col("time") < results.ends[2]).tail(3120)
    expected = influence(drop_trailing_silence(window), period=10)
    assert_frame_equal(results[2].edges(None), expected.edges(None))
    source, target = expected.edges().row(0)[:2]
    assert results.pair(source, target)["te"][2] == expected[source, target].te
    assert results.features()["row_consistency"].is_null().sum() == 12
    assert results.to_pandas().shape == results.to_polars().shape
    assert_frame_equal(results.direct[2].edges(None), expected.direct.edges(None))
    assert len(results.direct.edges()) == results.edges(None)["direct"].sum()
    assert list(results.plot().data[0].x) == results.ends.to_list()
    assert "3 windows" in repr(results)


def test_rolling_equals_monitor_windows(events_file, few_windows_store):
    store, bins = open_store(few_windows_store), bin_events(read_events(events_file))
    results = rolling(bins, "5m", "2m", period=10, regularizer="none")
    assert results.ends.to_list() == store.windows()["window_end"].to_list()
    for end, result in zip(results.ends, results, strict=True):
        assert_frame_equal(result.edges(None), store.influence("orders", end).edges(None))


@pytest.fixture
def counts():
    return np.random.default_rng(0).poisson(1, (1000, 2))


def test_rolling_on_array_ends_at_row_indices(counts):
    assert rolling(counts, window=400, lags=3).ends.to_list() == [400, 800]


@pytest.mark.parametrize(
    ("window", "message"), [("5m", "with datetimes"), (100, "at least 360"), (3000, "No window")]
)
def test_rolling_on_array_rejects_invalid_window(counts, window, message):
    with pytest.raises(InputError, match=message):
        rolling(counts, window=window)
