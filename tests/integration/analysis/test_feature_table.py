"""The point-in-time feature table of a store."""

from datetime import timedelta

import polars as pl
import pytest

from market_te import open_store
from market_te.store import layout
from tests.support.market_data import SECOND


def test_features_match_window_edges(analyze_run):
    store = open_store(analyze_run[0])
    table = store.features()
    assert len(table) == 6 * len(store.windows())
    assert table["available_at"].is_sorted()
    row, edges = table.row(-1, named=True), store.influence("orders").edges()
    outgoing, incoming = edges.filter(source=row["ticker"]), edges.filter(target=row["ticker"])
    assert row["net_flow"] == pytest.approx(outgoing["te"].sum() - incoming["te"].sum())
    leader = incoming.filter(pl.col("lead_q_value") <= 0.05).row(0, named=True)
    assert row["leader"] == leader["source"]
    assert row["leader_lag_ms"] == 100 * leader["lag"]
    assert row["leader_q_value"] == leader["lead_q_value"]
    direct = store.influence("orders").direct.edges().filter(target=row["ticker"])
    assert row["direct_source"] == direct["source"][0]
    assert row["direct_sources"] == len(direct)
    assert row["direct_in_flow"] == pytest.approx(direct["te"].sum())
    assert table.tail(6).sort("net_flow", descending=True)["rank"].to_list() == [1, 2, 3, 4, 5, 6]
    assert table["row_consistency"][0] is None
    assert row["row_consistency"] == 1


def test_backfilled_window_is_unused_before_publication(store_copy):
    store = open_store(store_copy)
    ends, original = store.list_window_ends("orders"), store.features()
    backfilled = store.read_record("orders", ends[0]).model_copy(
        update={"available_at": ends[-1] + 60 * SECOND}
    )
    path = layout.get_window_path(store_copy, "orders", ends[0], finished=True)
    pl.read_parquet(path).write_parquet(path, metadata={"market_te": backfilled.model_dump_json()})
    assert store.as_of(ends[0] + 10 * SECOND).is_empty()
    table, is_first_disjoint = store.features(), pl.col("window_end").to_physical() == ends[10]
    assert len(table) == len(original) - 6
    assert original.filter(is_first_disjoint)["row_consistency"].null_count() == 0
    assert table.filter(is_first_disjoint)["row_consistency"].null_count() == 6


def test_leader_coefficient_matches_true_slope(three_day_store):
    features = three_day_store.features().filter(ticker="B", leader="A")
    assert features["leader_coefficient"].mean() == pytest.approx(0.5, abs=0.05)


def test_as_of_join_excludes_expired_features(three_day_store):
    bins = three_day_store.bins("mid").unpivot(index="time", variable_name="ticker").sort("time")
    joined = bins.join_asof(
        three_day_store.features(),
        left_on="time",
        right_on="available_at",
        by="ticker",
        check_sortedness=False,
    ).drop_nulls("rank")
    assert len(joined) > len(bins) / 2
    assert (joined["time"] - joined["window_end"]).max() < timedelta(minutes=15)
