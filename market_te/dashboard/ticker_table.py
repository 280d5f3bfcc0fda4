"""The table with one row per ticker, of either its flows or its data quality."""

from typing import Any

import numpy as np
import polars as pl

from market_te.analysis import consistency
from market_te.analysis.flows import compute_flows, find_top_k_indices
from market_te.core.array_types import FloatArray
from market_te.dashboard.view_state import ViewState
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL
from market_te.preprocessing.tick_filter import REJECTION_REASONS

_TOP_K = 8
# Each column has a heading, a tooltip and a number of decimals.
_TICKER_COLUMN = ("Ticker", "Choose one to see its top sources and targets", 0)
_FLOW_COLUMNS = (
    ("Out", "Significant TE that it sends, in nats", 3),
    ("In", "Significant TE that it receives, in nats", 3),
    ("Net", "Out less in", 3),
    ("Targets", f"How many of its top {_TOP_K} targets are significant", 0),
    ("Sources", f"How many of its top {_TOP_K} sources are significant", 0),
    ("Row", "Consistency of its top targets", 2),
    ("Col", "Consistency of its top sources", 2),
)
_QUALITY_COLUMNS = (
    ("Events", "In this window", 0),
    ("Active", "Percent of its bins with an event", 0),
    ("Spread", "The median, in basis points", 1),
    ("Silence", "The longest, in seconds", 0),
    ("Left out", "Rows that were rejected", 0),
)


def build_ticker_table(state: ViewState) -> dict[str, Any]:
    """Return the table that `state` selects, with a row for each displayed ticker.

    Returns:
        `columns`: each column's heading, tooltip and decimals. `sort`: the index of the initial
        sort column. `rows`: a ticker and its cells, each a number, a (count, total) pair or None.
    """
    if state.query.table == "quality":
        columns, sort_heading = [_TICKER_COLUMN, *_QUALITY_COLUMNS], "Events"
        rows = _build_quality_rows(state)
    else:
        columns, sort_heading = [_TICKER_COLUMN, *_FLOW_COLUMNS], "Net"
        rows = _build_flow_rows(state)
    displayed_tickers = set(state.displayed_tickers)
    return {
        "columns": columns,
        "sort": [heading for heading, *_ in columns].index(sort_heading),
        "rows": [row for row in rows if row[0] in displayed_tickers],
    }


def _build_flow_rows(state: ViewState) -> list[tuple[Any, ...]]:
    influence, earlier = state.influence, state.earlier_influence
    te, p_value, q_value = influence.te, influence.p_value, influence.q_value
    target_counts = map(_count_significant_in_top_k, te, p_value, q_value, strict=True)
    source_counts = map(_count_significant_in_top_k, te.T, p_value.T, q_value.T, strict=True)
    if earlier:
        scores = consistency(earlier, influence)
        row_scores, column_scores = scores.by_source, scores.by_target
    else:
        row_scores = column_scores = np.full(len(influence.tickers), np.nan)
    flows = compute_flows(influence).select("ticker", "^.*_flow$")
    return list(zip(*flows, target_counts, source_counts, row_scores, column_scores, strict=True))


def _count_significant_in_top_k(
    te: FloatArray, p_value: FloatArray, q_value: FloatArray
) -> tuple[int, int] | None:
    """Return (significant count, total) of one ticker's top pairs, or None if it has none."""
    top_indices = find_top_k_indices(te, p_value, _TOP_K)
    if not len(top_indices):
        return None
    return int(np.sum(q_value[top_indices] <= SIGNIFICANCE_LEVEL)), len(top_indices)


def _build_quality_rows(state: ViewState) -> list[tuple[Any, ...]]:
    quality = state.view.store.quality(state.signal_name, state.end_ns, state.end_ns)
    active_percent = 100 * pl.col("active_share")
    silence_seconds = pl.col("longest_silence_ms") / 1000
    rejected_count = pl.sum_horizontal(REJECTION_REASONS)
    return quality.select(
        "ticker", "events", active_percent, "median_spread_bps", silence_seconds, rejected_count
    ).rows()
