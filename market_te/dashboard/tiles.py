"""The summary tiles above the matrix."""

import numpy as np
import polars as pl

from market_te.analysis import consistency
from market_te.analysis.comparison import compute_differences
from market_te.analysis.flows import compute_flows
from market_te.dashboard.view_state import ViewState
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL
from market_te.estimation.result import Influence

# A label, a value and a note.
type Tile = tuple[str, str, str]

_MAX_NAMED_TICKERS = 3


def build_tiles(state: ViewState) -> list[Tile]:
    """Return the tiles of the window of `state`. Those that need an earlier window come last."""
    influence, earlier = state.influence, state.earlier_influence
    net_flows = compute_flows(influence).sort("net_flow").select("ticker", "net_flow")
    tiles: list[Tile | None] = [
        _build_net_flow_tile("Top net sender", net_flows.filter(pl.col("net_flow") > 0).reverse()),
        _build_net_flow_tile("Top net receiver", net_flows.filter(pl.col("net_flow") < 0)),
        _build_edge_count_tile(influence),
    ]
    if earlier is not None:
        tiles.append(_build_change_tile(earlier, influence))
        tiles.append(_build_consistency_tile(earlier, influence))
    return [tile for tile in tiles if tile is not None]


def _build_net_flow_tile(label: str, net_flows: pl.DataFrame) -> Tile:
    """Name the first tickers of `net_flows`, which is sorted by descending magnitude."""
    if net_flows.is_empty():
        return label, "nobody", "no net flow"
    (top_ticker, net_flow), *next_rows = net_flows.head(_MAX_NAMED_TICKERS).rows()
    suffix = f", then {', '.join(ticker for ticker, _ in next_rows)}" if next_rows else ""
    return label, top_ticker, f"net {net_flow:+.3f} nats{suffix}"


def _build_edge_count_tile(influence: Influence) -> Tile:
    counts = f"{influence.significant:,}"
    if hasattr(influence, "direct"):
        counts += f", {influence.direct.significant:,} direct"
    return "Edges", counts, f"at q ≤ 0.05, of {np.isfinite(influence.te).sum():,} pairs"


def _build_change_tile(earlier: Influence, current: Influence) -> Tile | None:
    """Count the significant increases and decreases, or return None if no pair can be tested."""
    differences = compute_differences(earlier, current)
    if not np.isfinite(differences.q_value).any():
        return None
    changes = differences.difference[differences.q_value <= SIGNIFICANCE_LEVEL]
    counts = f"+{np.sum(changes > 0)} −{np.sum(changes < 0)}" if len(changes) else "nothing"
    return "Changed", counts, "beyond the error, in one window's time"


def _build_consistency_tile(earlier: Influence, current: Influence) -> Tile | None:
    """Give the mean of row and column consistency, or None if there are too few tickers."""
    scores = consistency(earlier, current)
    if not scores.k:
        return None
    note = f"mean of rows and columns; chance {scores.chance:.2f}"
    return f"Top-{scores.k} consistency", f"{(scores.row + scores.column) / 2:.2f}", note
