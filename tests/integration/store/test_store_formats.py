"""The stores that releases wrote. Those of formats 1 and 2 hold the same simulated bins."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from market_te import InputError, open_store
from market_te.analysis.pooling import pool_span
from market_te.core.time import format_duration
from market_te.export import ExportSelection, export_store
from market_te.readers.simulation import SimulatedMarket
from market_te.store.migration import upgrade_store
from market_te.store.schema import EDGE_SCHEMA
from tests.support.commands import run_cli

STORES_DIRECTORY = Path(__file__).parents[2] / "stores"
FORMAT_1_STORE = STORES_DIRECTORY / "format-1"
WINDOW_GLOB = "windows/*/*/*.parquet"


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_older_format_is_fully_readable(name):
    store = open_store(STORES_DIRECTORY / name)
    assert store.manifest.signals["orders"].basis == "order"
    assert store.windows(unfinished=True)["status"].to_list() == ["skipped", "done", "done"]
    assert len(store.edges()) == 12
    assert len(store.features()) == 6
    assert len(store.bins("orders")) == 4200
    assert store.influence("orders").edges().select("source", "target", "lag").rows() == [
        ("SIM-ENE1", "SIM-ENE3", 4),
        ("SIM-ENE3", "SIM-ENE2", 15),
        ("SIM-ENE2", "SIM-ENE1", 25),
    ]
    assert store.alerts()["rule"].to_list() == ["feed"]
    assert len(store.outages()) == 1
    assert store.read_status().state == "finished"
    assert not store.damaged_files


def test_format_3_is_fully_readable():
    store = open_store(STORES_DIRECTORY / "format-3")
    assert store.windows(unfinished=True)["status"].to_list() == ["skipped", *["done"] * 4]
    assert len(store.edges()) == 24
    assert len(store.bins("orders")) == 11_387
    assert len(store.quality()) == 12
    assert len(pool_span(store, "orders", estimate=pytest.fail).edges(None)) == 6
    assert len(store.alerts()) == 1
    assert len(store.outages()) == 1
    assert not store.damaged_files


def test_format_1_reads_newer_columns_as_null():
    store, stored = open_store(FORMAT_1_STORE), pl.read_parquet(FORMAT_1_STORE / WINDOW_GLOB)
    for edges in (store.edges(), store.scan().collect()):
        assert edges.schema == EDGE_SCHEMA
        assert_frame_equal(edges.select(stored.columns), stored)
        assert set(edges.drop(stored.columns).null_count().row(0)) == {12}
    features = store.features()
    assert features["leader"].to_list()[:3] == ["SIM-ENE2", "SIM-ENE3", "SIM-ENE1"]
    assert set(features.select("leader_q_value", "^direct.*$").null_count().row(0)) == {6}
    with pytest.raises(InputError, match=r"stored before version 0\.4"):
        _ = store.influence("orders").direct


@pytest.mark.parametrize("suffix", ["parquet", "csv", "graphml", "json", "npz", "html"])
def test_format_1_exports_pairwise_graph_only(tmp_path, suffix):
    store, path = open_store(FORMAT_1_STORE), tmp_path / f"x.{suffix}"
    assert export_store(store, path, ExportSelection()) in (1, 2)
    with pytest.raises(InputError, match="no direct edges"):
        export_store(store, path, ExportSelection(direct=True))


def test_upgraded_format_1_has_one_schema_for_all_windows(tmp_path):
    path = shutil.copytree(FORMAT_1_STORE, tmp_path / "store")
    first_window, last_window = sorted(path.glob(WINDOW_GLOB))
    last_window.unlink()
    assert "Upgrading" in run_cli("analyze", FORMAT_1_STORE, "--store", path).stderr
    store, original = open_store(path), open_store(FORMAT_1_STORE)
    assert store.manifest.format == 3
    assert store.read_finished_records()[0] == original.read_finished_records()[0]
    assert_frame_equal(pl.read_parquet(first_window), original.edges().head(6))
    assert_frame_equal(pl.read_parquet(path / WINDOW_GLOB), store.edges())
    assert store.windows()["direct_edges"].to_list() == [None, 3]
    process = run_cli("export", "--store", path, "--out", tmp_path / "x.csv", "--direct")
    assert "Leaving out 1 " in process.stderr
    assert len(pl.read_csv(tmp_path / "x.csv")) == 3


def test_upgrade_is_idempotent_and_skips_damaged_window(tmp_path):
    path = shutil.copytree(FORMAT_1_STORE, tmp_path / "store")
    first_window, last_window = sorted(path.glob(WINDOW_GLOB))
    first_window.write_text("damaged")
    manifest = open_store(path).manifest
    upgrade_store(path, manifest)
    upgraded_mtime_ns = last_window.stat().st_mtime_ns
    upgrade_store(path, manifest)
    assert first_window.read_text() == "damaged"
    assert last_window.stat().st_mtime_ns == upgraded_mtime_ns
    assert_frame_equal(open_store(path).edges(), open_store(FORMAT_1_STORE).edges().tail(6))


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_older_windows_retain_tickers_when_run_adds_more(name, tmp_path):
    original = open_store(STORES_DIRECTORY / name)
    path = shutil.copytree(original.path, tmp_path / "store")
    events = pl.concat(SimulatedMarket(4, 5).generate_events()).filter(event="order")
    events = events.select(pl.col("time").dt.offset_by("1d"), "ticker", "event")
    events.write_parquet(tmp_path / "e.parquet")
    step = format_duration(original.manifest.signals["orders"].step)
    run_cli("analyze", tmp_path / "e.parquet", "--step", step, "--store", path)
    store = open_store(path)
    assert store.manifest.format == 3
    assert len(store.influence("orders").tickers) == 4
    assert_frame_equal(store.edges().head(12), original.edges())
    first_end = original.list_window_ends("orders")[0]
    assert store.influence("orders", first_end).tickers == tuple(original.manifest.tickers)
