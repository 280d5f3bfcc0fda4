"""Pooled graphs of a span of stored bins, and their exports."""

import networkx as nx
import numpy as np
import polars as pl
import pytest

from market_te import InputError, influence, open_store
from market_te.analysis import pooling
from market_te.analysis.pooling import pool_span
from market_te.core.time import DAY
from tests.support.commands import run_cli
from tests.support.market_data import OPEN_NS, SECOND
from tests.support.regime_quotes import SESSION_SECONDS, pool_day


def test_pooled_graph_uses_each_bin_once(three_day_store):
    bins = three_day_store.bins("mid", OPEN_NS, OPEN_NS + DAY)
    pooled, expected = pool_day(three_day_store, 0), influence(bins, "gbm", lags=3)
    assert pooled.edges().select("source", "target", "direct").rows() == [("A", "B", True)]
    assert pooled["A", "B"].te == pytest.approx(expected["A", "B"].te, rel=0.02)
    assert pooled.rows == pytest.approx(SESSION_SECONDS, abs=10)
    window = three_day_store.influence("mid", OPEN_NS + 1200 * SECOND)
    error_ratio = pooled["A", "B"].standard_error / window["A", "B"].standard_error
    assert error_ratio == pytest.approx(3**-0.5, rel=0.3)


def test_between_selects_same_hours_of_each_day(three_day_store):
    pooled = three_day_store.pooled("mid", between=("14:40", "14:50"))
    assert pooled.rows == pytest.approx(1800, abs=20)


@pytest.mark.parametrize(
    ("between", "message"), [(("16:00", "17:00"), "too few"), (("noon", "17:00"), "times of day")]
)
def test_between_rejects_empty_or_malformed_hours(three_day_store, between, message):
    with pytest.raises(InputError, match=message):
        three_day_store.pooled("mid", between=between)


def test_long_span_is_combined_from_blocks(three_day_store, monkeypatch):
    expected, block_sizes = three_day_store.pooled("mid", end=OPEN_NS + 2 * DAY), []
    monkeypatch.setattr(pooling, "select_pooling_block_bins", lambda *_: 900)

    def estimate_block(block):
        block_sizes.append(len(block.values))
        return block.estimate_influence(three_day_store.manifest.signals["mid"])

    combined = pool_span(three_day_store, "mid", end=OPEN_NS + 2 * DAY, estimate=estimate_block)
    assert len(block_sizes) == 4
    assert max(block_sizes) < 910
    assert combined.direct.edges().select("source", "target").rows() == [("A", "B")]
    assert combined.te[0, 1] == pytest.approx(expected.te[0, 1], rel=0.1)
    assert combined.standard_error[0, 1] == pytest.approx(expected.standard_error[0, 1], rel=0.3)
    assert combined["A", "B"].lead_q_value < 0.001


def test_blocks_stored_by_analyze_are_not_reestimated(three_day_store):
    assert len(pool_span(three_day_store, "mid", estimate=pytest.fail).direct.edges()) == 2


def test_pooled_exports_cover_selected_span(three_day_store, tmp_path):
    def export_file(name, *flags):
        run_cli("export", "--store", three_day_store.path, "--out", tmp_path / name, *flags)
        return tmp_path / name

    graph = nx.read_graphml(export_file("g.graphml", "--pooled", "--end", "2024-01-04"))
    assert list(graph.edges) == [("A", "B")]
    assert graph.graph["pooled"] is True
    assert graph.graph["window_start"] == "2024-01-02T14:30:00+00:00"
    table = pl.read_parquet(export_file("t.parquet", "--pooled"))
    assert table["te"].to_list() == three_day_store.pooled("mid").edges(None)["te"].to_list()
    assert (table["available_at"] >= table["window_end"]).all()
    arrays = np.load(export_file("c.npz", "--pooled", "--as-of", "2024-01-04T14:31:00Z"))
    assert arrays["te"].shape == (1, 4, 4)
    assert arrays["q_value"][0, 2, 3] > 0.05
    assert "from 2024-01-02 to 2024-01-04</h1>" in export_file("r.html").read_text()


def test_pooling_detects_recorded_edges_that_windows_miss(recorded_data_directory, tmp_path):
    paths = sorted(recorded_data_directory.glob("lean/equity/usa/tick/*/20131007_quote.zip"))
    run_cli("analyze", *paths, "--signal", "orders", "--step", "30m", cwd=tmp_path)
    store = open_store(tmp_path / "market-te-store")
    assert len(store.pooled("orders", between=("09:30", "12:00")).edges()) == 6
    assert store.windows()["significant"].median() < 6
