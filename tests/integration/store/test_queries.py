"""The documented queries of a store that `analyze` wrote."""

import json
from datetime import date, timedelta

import numpy as np
import pytest

from market_te import InputError, open_store


def test_windows_lists_skipped_windows_with_reason(analyze_run):
    windows = open_store(analyze_run[0]).windows(unfinished=True)
    assert windows["window_end"].diff().drop_nulls().unique().to_list() == [timedelta(seconds=30)]
    assert windows["status"].to_list() == ["skipped"] * 5 + ["done"] * (len(windows) - 5)
    assert "46% of its rows are usable" in windows["reason"][4]
    assert windows["share"][5] == pytest.approx(0.56, abs=0.02)
    assert windows["share"][-1] == pytest.approx(1, abs=0.02)
    assert set(windows["basis"]) == {"order"}


def test_edges_lists_every_pair_with_lag_in_milliseconds(analyze_run):
    store = open_store(analyze_run[0])
    edges = store.edges()
    assert len(edges) == 30 * len(store.windows())
    assert (edges["lag_ms"] == 100 * edges["lag"]).all()
    assert len(store.edges(max_q=0.05)) == store.windows()["significant"].sum()
    assert edges["direct"].equals(edges["direct_q_value"] <= 0.05)
    assert edges["direct"].sum() == store.windows()["direct_edges"].sum()
    assert (edges["direct_lag_ms"] == 100 * edges["direct_lag"]).all()


def test_as_of_excludes_unpublished_windows(analyze_run):
    store = open_store(analyze_run[0])
    ends, available_at = store.windows().select("window_end", "available_at")
    assert available_at[3] - ends[3] == timedelta(seconds=5)
    assert store.as_of(available_at[3])["window_end"].unique().to_list() == [ends[3]]
    assert store.as_of(ends[3].isoformat())["window_end"].unique().to_list() == [ends[2]]
    assert store.as_of(ends[0]).is_empty()


def test_naive_time_is_rejected_in_non_utc_store(store_copy):
    manifest = json.loads((store_copy / "store.json").read_text())
    (store_copy / "store.json").write_text(json.dumps(manifest | {"timezone": "America/New_York"}))
    assert not open_store(store_copy).as_of("2024-01-02 09:40-05:00").is_empty()
    with pytest.raises(InputError, match="could be in UTC or in America/New_York"):
        open_store(store_copy).as_of("2024-01-02 14:35")
    with pytest.raises(InputError, match="could be in UTC or in America/New_York"):
        open_store(store_copy).as_of(date(2024, 1, 3))


@pytest.mark.parametrize("day", [date(2024, 1, 3), np.datetime64("2024-01-03"), "2024-01-03"])
def test_date_means_the_midnight_that_starts_it(analyze_run, day):
    store = open_store(analyze_run[0])
    assert store.as_of(day)["window_end"].unique().to_list() == [store.windows()["window_end"][-1]]
    assert store.bins("orders", end=day).equals(store.bins("orders"))
    assert store.as_of(date(2024, 1, 2)).is_empty()


@pytest.mark.parametrize(
    "time", [None, 1704205800.0, timedelta(hours=1), np.datetime64("NaT", "s")]
)
def test_value_that_is_not_a_time_is_rejected(analyze_run, time):
    with pytest.raises(InputError, match="is not a time"):
        open_store(analyze_run[0]).as_of(time)


def test_source_bins_are_rejected_for_signal_without_source(analyze_run):
    with pytest.raises(InputError, match=r"source=True needs .* 'orders' has none"):
        open_store(analyze_run[0]).bins("orders", source=True)
