"""Change detection on recorded markets."""

from datetime import UTC, datetime, time

import numpy as np
import polars as pl
import pytest

from market_te import bin_events, detect_changes, read_events
from tests.support.change_market import add_edge


def read_bins(path, measure, start, end):
    """Return the one-second bins of the quotes at `path` between two times of day in UTC."""
    events = read_events(path).filter(pl.col("time").dt.time().is_between(start, end))
    return bin_events(events, measure, bin="1s")


@pytest.fixture(scope="module")
def currencies_path(recorded_data_directory):
    path = recorded_data_directory / "fx/2016-10-06.parquet"
    if not path.exists():
        pytest.skip("no recorded currency quotes in MARKET_TE_TEST_DATA")
    return path


def test_sell_off_raises_connectedness(recorded_data_directory):
    path = recorded_data_directory / "taq/quotes.parquet"
    [row] = detect_changes(read_bins(path, "mid", time(16), time(17, 45)), 10).rows(named=True)
    assert (row["source"], row["target"], row["direction"]) == (None, None, 1)
    sell_off = datetime(2007, 6, 20, 17, 9, tzinfo=UTC)
    assert abs(row["onset"] - sell_off).total_seconds() <= 300
    assert row["te_after"] > 3 * row["te_before"]


def test_quote_timers_after_rollover_are_no_edges(currencies_path):
    table = detect_changes(read_bins(currencies_path, "orders", time(20, 30), time(22, 10)))
    assert table.filter(pl.col("lag").is_not_null()).is_empty()


def test_edge_planted_in_currencies_is_only_edge(currencies_path):
    bins = read_bins(currencies_path, "mid", time(18), time(19)).drop("time")
    values = bins.to_numpy() / np.nanstd(bins.to_numpy(), axis=0)
    add_edge(values, 3, 20, 17, slice(2700, None), gain=0.5)
    [row] = detect_changes(values, 30).drop_nulls("lag").rows(named=True)
    assert (row["source"], row["target"], row["lag"]) == ("3", "20", 17)
    assert 2700 < row["detected_at"] <= 3300
