"""The text summary of a store's strongest edges."""

import polars as pl

from market_te import open_store
from market_te.analysis.summaries.edges import format_strongest_edges
from market_te.core.time import MILLISECOND, format_duration
from market_te.store import layout


def test_strongest_edges_read_only_windows_in_range(store_copy):
    store = open_store(store_copy)
    ends = store.list_window_ends("orders")
    edges = store.edges().filter(pl.col("window_end").to_physical().is_between(ends[2], ends[9]))
    is_significant = pl.col("q_value") <= 0.05
    median_lag = pl.col("lag_ms").filter(is_significant).quantile(0.5, "lower").cast(int)
    totals = edges.group_by("source", "target").agg(pl.mean("te"), median_lag, is_significant.sum())
    expected = [
        f"{source} {target} {te:.4f} {format_duration(lag_ms * MILLISECOND)} + {count} of 8 windows"
        for source, target, te, lag_ms, count in totals.sort("te", descending=True).head(10).rows()
    ]
    layout.get_window_path(store_copy, "orders", ends[0], finished=True).write_text("damaged")
    lines = format_strongest_edges(store, "orders", [ends[2], ends[9]]).splitlines()[2:12]
    assert [" ".join(line.split()[:9]) for line in lines] == expected
    assert not store.damaged_files
