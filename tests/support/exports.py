"""A store with a ticker whose name needs escaping, and readers of every export format."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl

from market_te import open_store
from tests.support.commands import run_cli

# It looks like a spreadsheet formula, and has characters that XML, HTML and CSV must escape.
SPECIAL_TICKER = '=1&"<b>'


def create_special_ticker_store(events_file, directory):
    """Analyze `events_file` in `directory`, with SIM-ENE1 renamed to `SPECIAL_TICKER`."""
    renamed_ticker = pl.col("ticker").replace("SIM-ENE1", SPECIAL_TICKER)
    pl.read_parquet(events_file).with_columns(renamed_ticker).write_parquet(directory / "e.parquet")
    run_cli("analyze", "e.parquet", "--step", "2m", "--seed", 3, cwd=directory)
    return open_store(directory / "market-te-store")


def read_export(path):
    """Return the last window's `{(source, target): (te, lag_ms)}`, and the provenance."""
    if path.suffix == ".npz":
        return _read_array_export(path)
    if path.suffix in (".graphml", ".json"):
        return _read_graph_export(path)
    return _read_table_export(path)


def _read_array_export(path):
    with np.load(path) as arrays:
        tickers, te, lag_ms = arrays["tickers"].tolist(), arrays["te"][-1], arrays["lag_ms"][-1]
        provenance = json.loads(arrays["about"].item())
    edges = {
        (tickers[source], tickers[target]): (te[source, target], lag_ms[source, target])
        for source, target in np.argwhere(np.isfinite(te))
    }
    return edges, provenance


def _read_graph_export(path):
    if path.suffix == ".graphml":
        graph = nx.read_graphml(path)
    else:
        graph = nx.node_link_graph(json.loads(path.read_text()))
    edges = {
        (source, target): (attributes["te"], attributes["lag_ms"])
        for source, target, attributes in graph.edges(data=True)
    }
    return edges, graph.graph | {key: json.loads(graph.graph[key]) for key in ("signals", "units")}


def _read_table_export(path):
    if path.suffix == ".parquet":
        table, provenance = pl.read_parquet(path), pl.read_parquet_metadata(path)["market_te"]
    else:
        frame = pd.read_csv(path)
        assert not frame.isin([SPECIAL_TICKER]).any(axis=None)
        unescaped = frame.replace(f"'{SPECIAL_TICKER}", SPECIAL_TICKER)
        table = pl.DataFrame(unescaped.dropna(axis=1).to_dict("list"))
        provenance = path.with_name(f"{path.name}.about.txt").read_text()
    last_window = table.filter(pl.col("window_end") == pl.max("window_end"))
    rows = last_window.select("source", "target", "te", "lag_ms").rows()
    return {row[:2]: row[2:] for row in rows}, json.loads(provenance)
