"""Export of one window's graph, as GraphML or NetworkX's node-link JSON."""

import json
from pathlib import Path
from typing import Any

import networkx as nx
import polars as pl

from market_te.analysis.flows import compute_flows
from market_te.core.atomic_io import write_atomically
from market_te.core.time import to_datetime
from market_te.export.selection import RECORD_TIME_FIELDS, ExportSelection
from market_te.store import Store
from market_te.store.schema import WindowRecord


def write_export(
    store: Store, selection: ExportSelection, records: list[WindowRecord], path: Path
) -> int:
    """Write the graph of the last window, and return the number of windows, which is 1.

    Args:
        store: The store to read.
        selection: The graph and the edge filters.
        records: The selected windows of one signal, or its pooled span.
        path: A `.graphml` or `.json` file.
    """
    graph = _build_graph(store, selection, records[-1])
    with write_atomically(path) as file:
        if path.suffix.lower() == ".json":
            node_link_data = nx.node_link_data(graph, edges="edges")
            file.write(json.dumps(node_link_data, allow_nan=False).encode())
        else:
            nx.write_graphml(graph, file, named_key_ids=True)
    return 1


def _build_graph(store: Store, selection: ExportSelection, record: WindowRecord) -> nx.DiGraph[str]:
    """Return the window's graph with only scalar, non-null attributes, as GraphML requires."""
    metadata = selection.build_provenance(store, [record])
    metadata |= record.model_dump(include={"signal", "basis", "estimator"})
    for name in RECORD_TIME_FIELDS:
        metadata[name] = to_datetime(getattr(record, name)).isoformat()
    graph: nx.DiGraph[str] = nx.DiGraph()
    for key, value in metadata.items():
        graph.graph[key] = json.dumps(value) if isinstance(value, dict | list) else value
    flows = compute_flows(selection.load_influence(store, record)).select("ticker", "^.*_flow$")
    for node in flows.iter_rows(named=True):
        ticker = node.pop("ticker")
        graph.add_node(ticker, sector=store.manifest.sectors.get(ticker, ""), **_drop_nulls(node))
    edges = selection.load_edges(store, record).drop("signal", *RECORD_TIME_FIELDS)
    for edge in edges.with_columns(weight=pl.col("te")).iter_rows(named=True):
        graph.add_edge(edge.pop("source"), edge.pop("target"), **_drop_nulls(edge))
    return graph


def _drop_nulls(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}
