"""Each export format, read back with its usual third-party library."""

import networkx as nx
import numpy as np
import polars as pl
import pytest

from market_te import InputError
from market_te.export import ExportSelection, export_store
from market_te.readers.simulation import SimulatedMarket
from tests.support.commands import run_cli
from tests.support.exports import SPECIAL_TICKER, create_special_ticker_store, read_export
from tests.support.market_data import OPEN_NS


@pytest.fixture(scope="module")
def store(events_file, tmp_path_factory):
    return create_special_ticker_store(events_file, tmp_path_factory.mktemp("export"))


@pytest.mark.parametrize("suffix", ["parquet", "csv", "csv.gz", "graphml", "json", "npz"])
def test_every_format_preserves_edge_direction_and_values(store, tmp_path, suffix):
    path = tmp_path / f"x.{suffix}"
    run_cli("export", "--store", store.path, "--out", path, "--max-q", 0.001)
    edges, provenance = read_export(path)
    influence = store.influence("orders")
    assert edges == {
        pair: (influence[pair].te, 100 * influence[pair].lag)
        for pair in influence.edges(0.001).select("source", "target").rows()
    }
    renamed_pairs = pl.col("source", "target").replace("SIM-ENE1", SPECIAL_TICKER)
    true_edges = set(SimulatedMarket(6, 12).list_direct_edges().select(renamed_pairs).rows())
    assert set(sorted(edges, key=edges.get)[-len(true_edges) :]) == true_edges
    settings = provenance["signals"]["orders"]
    assert (settings["estimator"], settings["basis"], settings["seed"]) == ("gbm", "order", 3)
    assert provenance["units"]["te"] == "nats"
    assert provenance["simulated"] is True
    assert {"direction", "version"} <= set(provenance)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "graphml", "json", "npz"])
def test_direct_option_replaces_pairwise_graph(store, tmp_path, suffix):
    export_store(store, path := tmp_path / f"x.{suffix}", ExportSelection(direct=True))
    edges, provenance = read_export(path)
    influence = store.influence("orders")
    expected = influence.direct.edges().select("source", "target", "te", 100 * pl.col("lag")).rows()
    assert edges == {row[:2]: pytest.approx(row[2:]) for row in expected}
    assert 0 < len(edges) < influence.significant
    assert provenance["graph"] == "direct"


def test_pairwise_export_includes_direct_and_via_fields(store, tmp_path):
    influence = store.influence("orders")
    for name in ("x.npz", "x.graphml"):
        export_store(store, tmp_path / name, ExportSelection())
    with np.load(tmp_path / "x.npz") as arrays:
        names, via = [*arrays["tickers"], "market"], arrays["via"][-1]
        np.testing.assert_array_equal(arrays["direct_te"][-1], influence.direct.te)
        np.testing.assert_array_equal(arrays["standard_error"][-1], influence.standard_error)
    expected_via = list(filter(None, influence.via.flat))
    assert expected_via
    assert [names[int(index)] for index in via[np.isfinite(via)]] == expected_via
    for source, target, edge in nx.read_graphml(tmp_path / "x.graphml").edges(data=True):
        pair = influence[source, target]
        assert edge.get("via") == pair.via
        assert edge["lead_q_value"] == pair.lead_q_value
        assert edge["direct"] == (influence.direct[source, target].q_value <= 0.05)


def test_npz_archive_has_documented_arrays(store, tmp_path):
    export_store(store, tmp_path / "x.npz", ExportSelection())
    with np.load(tmp_path / "x.npz") as arrays:
        assert arrays.files == [
            *("tickers", "sectors", "about", "window_start", "window_end", "available_at"),
            *("te", "normalized", "p_value", "q_value", "lag_ms", "sign", "standard_error"),
            *("lead_q_value", "twin", "via"),
            *("direct_te", "direct_q_value", "direct_lag_ms", "direct_sign"),
        ]


def test_direct_report_title_names_direct_graph(store, tmp_path):
    run_cli("export", "--store", store.path, "--out", tmp_path / "x.html", "--direct")
    assert "<h1>Who moved whom directly on" in (tmp_path / "x.html").read_text()


def test_graph_nodes_have_sector_and_flows(store, tmp_path):
    export_store(store, tmp_path / "g.graphml", ExportSelection())
    graph = nx.read_graphml(tmp_path / "g.graphml")
    assert graph.number_of_edges() == len(store.influence("orders").edges())
    out_flow = graph.out_degree("SIM-ENE2", weight="te")
    in_flow = graph.in_degree("SIM-ENE2", weight="te")
    assert graph.nodes["SIM-ENE2"] == pytest.approx(
        {"sector": "ENE", "out_flow": out_flow, "in_flow": in_flow, "net_flow": out_flow - in_flow}
    )


@pytest.mark.parametrize(
    ("flags", "end_minutes", "row_count"),
    [
        ([], [34, 36, 38, 40], 120),
        (["--top", 4], [34, 36, 38, 40], 16),
        (["--start", "2024-01-02 14:36", "--end", "2024-01-02T09:38-05:00"], [36, 38], 60),
        (["--as-of", "2024-01-02T14:38:04Z"], [34, 36], 60),
    ],
)
def test_filter_flags_select_windows_and_edges(store, tmp_path, flags, end_minutes, row_count):
    run_cli("export", "--store", store.path, "--out", tmp_path / "x.parquet", *flags)
    table = pl.read_parquet(tmp_path / "x.parquet")
    assert sorted(set(table["window_end"].dt.minute())) == end_minutes
    assert len(table) == row_count
    strongest = (
        store.edges()
        .group_by("window_end")
        .agg(pl.max("te"))
        .filter(pl.col("window_end").dt.minute().is_in(end_minutes))
    )
    assert set(strongest["te"]) <= set(table["te"])


@pytest.mark.parametrize(
    ("file_name", "filters", "message"),
    [
        ("x.xlsx", {}, "must end in"),
        ("x.csv", {"as_of": OPEN_NS}, "No finished window"),
        ("x.csv", {"signal": "order"}, "Did you mean"),
    ],
)
def test_failed_export_preserves_existing_file(store, tmp_path, file_name, filters, message):
    (tmp_path / file_name).write_text("old")
    with pytest.raises(InputError, match=message):
        export_store(store, tmp_path / file_name, ExportSelection(**filters))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
