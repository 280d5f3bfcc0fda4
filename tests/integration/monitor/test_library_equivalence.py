"""A run stores exactly what the library computes."""

import polars as pl
from polars.testing import assert_frame_equal

from market_te import bin_events, influence, open_store, read_events
from tests.support.market_data import drop_trailing_silence


def test_stored_bins_equal_library_bins(analyze_run, events_file):
    stored_bins = open_store(analyze_run[0]).bins("orders").drop_nulls()
    assert_frame_equal(stored_bins, bin_events(read_events(events_file)))


def test_stored_window_equals_library_estimate_of_its_bins(analyze_run, events_file):
    store = open_store(analyze_run[0])
    end = store.windows()["window_end"][-2]
    bins = bin_events(read_events(events_file)).filter(pl.col("time") < end).tail(3120)
    assert_frame_equal(store.bins("orders", bins["time"][0], end), bins)
    assert_frame_equal(
        store.influence("orders", end).edges(None),
        influence(drop_trailing_silence(bins), period=10).edges(None),
    )
