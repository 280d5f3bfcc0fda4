"""The network diagram: edges as arrows, between nodes sized by their tickers' net flow.

Positions are complex numbers, x + iy, within the square from -1 to 1.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from market_te.analysis.flows import select_significant_te
from market_te.core.array_types import ComplexArray, FloatArray
from market_te.estimation.result import Influence
from market_te.figures.layout import (
    MAX_LABELLED_TICKERS,
    Figure,
    Trace,
    abbreviate_names,
    build_figure,
    escape_label,
)
from market_te.figures.theme import DARK, Theme

MAX_ARROWS = 200
_MIN_ARROWS_FOR_THIN_LINES = 50
# Where each arrow's curve is sampled. It stops short of the target's node, and NaN ends the line.
_CURVE_PARAMETERS = np.array([0, 0.2, 0.4, 0.6, 0.8, 0.96, np.nan])
_ARROWHEAD_SIZES = [0, 0, 0, 0, 0, 8, 0]


def network(
    result: Influence,
    order: Sequence[int] | None = None,
    theme: Theme = DARK,
    *,
    direct: bool = True,
    sectors: Mapping[str, str] | None = None,
    by_flow: bool = False,
    pooled: Influence | None = None,
) -> Figure:
    """Plot the strongest significant edges, up to `MAX_ARROWS`, as arrows between tickers.

    Args:
        result: The pairwise estimates of one window.
        order: Indices into `result.tickers`, in display order. None shows all, unsorted.
        theme: The colors.
        direct: Whether to draw the direct edges, if they were estimated, instead of all edges.
        sectors: The sector of each ticker. The circle has a gap between sectors.
        by_flow: Whether to arrange the nodes in rows instead of on a circle, which suits an `order`
            that is sorted by net flow.
        pooled: The estimates of a longer span, whose edges are drawn underneath in grey.
    """
    order = list(range(len(result.tickers)) if order is None else order)
    tickers = [result.tickers[index] for index in order]
    ticker_sectors = [(sectors or {}).get(ticker, "") for ticker in tickers]
    positions = (
        _compute_grid_positions(len(order))
        if by_flow
        else _compute_circle_positions(ticker_sectors)
    )
    traces = []
    layers = (("day so far", pooled, theme.muted), ("window", result, theme.ink))
    for name, graph, color in layers:
        if graph is not None:
            graph = (getattr(graph, "direct", graph) if direct else graph).reindex_tickers(tickers)
            traces.append(_build_arrow_trace(select_significant_te(graph), positions, name, color))
    te = select_significant_te(result)
    out_flow, in_flow = te.sum(axis=1)[order], te.sum(axis=0)[order]
    traces.append(_build_node_trace(tickers, ticker_sectors, positions, out_flow, in_flow, theme))
    if len(tickers) <= MAX_LABELLED_TICKERS:
        labels = _build_ticker_labels(tickers, positions, below_nodes=by_flow)
    else:
        labels = [] if by_flow else _build_sector_labels(ticker_sectors, positions)
    hidden_axis = {"visible": False, "range": [-1.15, 1.15] if by_flow else [-1.36, 1.36]}
    return build_figure(
        theme,
        traces,
        xaxis=hidden_axis,
        yaxis=hidden_axis | ({} if by_flow else {"scaleanchor": "x"}),
        annotations=labels,
        showlegend=pooled is not None,
    )


def _compute_circle_positions(ticker_sectors: Sequence[str]) -> ComplexArray:
    """Return positions clockwise from the top, with one empty slot between sectors."""
    starts_sector = np.array(ticker_sectors) != np.roll(ticker_sectors, 1)
    steps = 1 + starts_sector
    slots = np.cumsum(steps) - steps[0]
    angles = np.pi / 2 - 2 * np.pi * slots / steps.sum()
    return np.exp(1j * angles)


def _compute_grid_positions(node_count: int) -> ComplexArray:
    """Return positions on a nearly square grid, row by row from the top left."""
    column_count = int(np.ceil(node_count**0.5))
    rows, columns = np.divmod(np.arange(node_count), column_count)
    x = (2 * columns + 1) / column_count - 1
    y = 1 - (2 * rows + 1) / (rows[-1] + 1)
    return x + 1j * y


def _build_arrow_trace(te: FloatArray, positions: ComplexArray, name: str, color: str) -> Trace:
    """Return one trace with a quadratic Bézier curve per edge. Sets the diagonal of `te` to 0."""
    np.fill_diagonal(te, 0)
    arrow_count = min(int(np.count_nonzero(te)), MAX_ARROWS)
    flat_indices = np.argsort(-te, axis=None)[:arrow_count]
    source_indices, target_indices = np.divmod(flat_indices, len(te))
    start, end = positions[source_indices, None], positions[target_indices, None]
    # The curves bend toward the center, so that edges between adjacent nodes are distinguishable.
    control = (start + end) * 0.3 + 0.06j * (end - start)
    start_weights = (1 - _CURVE_PARAMETERS) ** 2
    control_weights = 2 * _CURVE_PARAMETERS * (1 - _CURVE_PARAMETERS)
    end_weights = _CURVE_PARAMETERS**2
    curves = start_weights * start + control_weights * control + end_weights * end
    path, sizes = curves.ravel(), np.tile(_ARROWHEAD_SIZES, arrow_count)
    is_sparse = arrow_count < _MIN_ARROWS_FOR_THIN_LINES
    return {
        "type": "scatter",
        "name": name,
        "x": path.real,
        "y": path.imag,
        "mode": "lines+markers",
        "line": {"color": color, "width": 1.4 if is_sparse else 0.7, "shape": "spline"},
        "marker": {"symbol": "arrow", "angleref": "previous", "size": sizes, "line": {"width": 0}},
        "opacity": 1 if is_sparse else 0.35,
        "hoverinfo": "skip",
    }


def _build_node_trace(
    tickers: list[str],
    ticker_sectors: list[str],
    positions: ComplexArray,
    out_flow: FloatArray,
    in_flow: FloatArray,
    theme: Theme,
) -> Trace:
    """Return one marker per ticker, colored by the sign of its net flow and sized by its value."""
    net_flow = out_flow - in_flow
    color_by_sign = {0: theme.muted, 1: theme.first, -1: theme.second}
    colors = [color_by_sign[int(sign)] for sign in np.sign(net_flow)]
    size_range_px = 18 if len(tickers) <= MAX_LABELLED_TICKERS else 9
    magnitudes = np.abs(net_flow)
    relative_magnitudes = magnitudes / (magnitudes.max() or 1)
    sizes = 3 + size_range_px * np.sqrt(relative_magnitudes)
    hover_texts = [
        f"<b>{escape_label(ticker)}</b> {escape_label(sector)}"
        f"<br>sends {sent:.3f} and receives {received:.3f} nats<br>net flow {sent - received:+.3f}"
        for ticker, sector, sent, received in zip(
            tickers, ticker_sectors, out_flow, in_flow, strict=True
        )
    ]
    return {
        "type": "scatter",
        "name": "tickers",
        "x": positions.real,
        "y": positions.imag,
        "mode": "markers",
        "marker": {"color": colors, "size": sizes, "line": {"width": 0}},
        "text": hover_texts,
        "customdata": tickers,
        "hovertemplate": "%{text}<extra></extra>",
        "showlegend": False,
    }


def _build_ticker_labels(
    tickers: list[str], positions: ComplexArray, *, below_nodes: bool
) -> list[dict[str, Any]]:
    """Return one annotation per ticker, below its node or else outside the circle."""
    font_size = 9 if len(tickers) > 16 else 11
    return [
        _build_label(label, position, font_size) | {"yshift": -15}
        if below_nodes
        else _build_radial_label(label, position, font_size)
        for label, position in zip(abbreviate_names(tickers), positions, strict=True)
    ]


def _build_sector_labels(
    ticker_sectors: list[str], positions: ComplexArray
) -> list[dict[str, Any]]:
    """Return one annotation per sector, beside its middle node."""
    labels = []
    for sector in filter(None, dict.fromkeys(ticker_sectors)):
        member_positions = positions[np.array(ticker_sectors) == sector]
        middle_position = member_positions[len(member_positions) // 2]
        labels.append(_build_radial_label(sector[:10], middle_position, 10))
    return labels


def _build_radial_label(text: str, position: complex, font_size: int) -> dict[str, Any]:
    """Return an annotation outside the circle, along the radius and never upside down."""
    angle_degrees = (90 - np.angle(position, deg=True)) % 180 - 90
    return _build_label(text, 1.21 * position, font_size) | {"textangle": angle_degrees}


def _build_label(text: str, position: complex, font_size: int) -> dict[str, Any]:
    return {
        "text": escape_label(text),
        "font": {"size": font_size},
        "x": position.real,
        "y": position.imag,
        "showarrow": False,
    }
