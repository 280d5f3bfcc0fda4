"""The heatmap, with sources as rows and targets as columns."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from market_te.core.array_types import FloatArray
from market_te.core.formatting import select_te_format
from market_te.estimation.result import Influence
from market_te.figures.grid import METRICS, Grid, SectorGrid, TickerGrid
from market_te.figures.layout import (
    MAX_LABELLED_TICKERS,
    Figure,
    Trace,
    abbreviate_names,
    build_axis,
    build_figure,
    escape_label,
)
from market_te.figures.theme import DARK, Theme, parse_hex_color

# The color scales are fixed, so a color means the same in every window and noise is not amplified.
_SEQUENTIAL_STOPS = {
    "te": (0.001, 0.003, 0.01, 0.03, 0.1),
    "normalized": (0.002, 0.006, 0.02, 0.06, 0.2),
}
_DIVERGING_STOPS = (-0.02, -0.01, 0, 0.01, 0.02)
_BLANK_LABELS = ("not significant", "no data", "itself")  # in the order of `Theme.blanks`
_MAX_ROWS_WITH_CELL_TEXT = 12
_MAX_ROWS_WITH_CELL_GAPS = 36
# How many characters fit along the matrix on a laptop's screen.
_HEIGHT_IN_CHARACTERS = 60
_WIDTH_IN_CHARACTERS = 48


class _ColorScale(NamedTuple):
    """One color per stop, and the same scale in Plotly's form, from `minimum` to the last stop."""

    stops: Sequence[float]
    colors: Sequence[str]
    minimum: float
    normalized: list[tuple[float, str]]


def heatmap(
    result: Influence,
    metric: str = "te",
    *,
    earlier: Influence | None = None,
    every_pair: bool = False,
    order: Sequence[int] | None = None,
    sectors: Mapping[str, str] | None = None,
    bin_ms: float | None = None,
    theme: Theme = DARK,
) -> Figure:
    """Plot one metric of every pair as a heatmap.

    Args:
        result: The estimates of one window or span.
        metric: A key of `METRICS`.
        earlier: The estimates that the metric "change" is measured from, with the same tickers.
        every_pair: Whether to color values that are not significant.
        order: Indices into `result.tickers`, in display order. None shows all, unsorted.
        sectors: The sector of each ticker. Adjacent tickers of one sector are outlined.
        bin_ms: The bin width in milliseconds, to describe lags as durations.
        theme: The colors.
    """
    order = range(len(result.tickers)) if order is None else order
    grid = TickerGrid(result, metric, order, earlier, every_pair, bin_ms=bin_ms)
    return plot_grid(grid, sectors, theme)


def plot_grid(grid: Grid, sectors: Mapping[str, str] | None, theme: Theme) -> Figure:
    """Plot `grid` as a heatmap in `theme`. `sectors` maps tickers to the sectors to outline."""
    labels, scale = list(map(escape_label, grid.names)), _build_color_scale(grid, theme)
    gap_px = int(len(labels) <= _MAX_ROWS_WITH_CELL_GAPS)
    base_trace: Trace = {"type": "heatmap", "x": labels, "y": labels}
    base_trace |= {"xgap": gap_px, "ygap": gap_px, "showscale": False}
    traces = [
        base_trace | _build_value_layer(grid, scale),
        base_trace | _build_background_layer(grid, theme),
        *_build_legend_traces(METRICS[grid.metric], scale, theme),
    ]
    legend = {"orientation": "h", "y": 0, "yanchor": "top"}
    return build_figure(
        theme,
        traces,
        **_build_axes(grid.names, theme),
        legend=legend | {"itemclick": False, "itemdoubleclick": False},
        **_build_sector_outlines([(sectors or {}).get(name, "") for name in grid.names], theme),
    )


def _build_color_scale(grid: Grid, theme: Theme) -> _ColorScale:
    """Return the sequential scale of an unsigned metric, or else the diverging scale."""
    stops = _SEQUENTIAL_STOPS.get(grid.metric, _DIVERGING_STOPS)
    if grid.metric in _SEQUENTIAL_STOPS:
        minimum, colors = 0.0, theme.scale
        # Where values near 0 are displayed, they fade into the background.
        shows_weak_values = grid.show_all_pairs or isinstance(grid, SectorGrid)
        normalized = [(0.0, theme.neutral if shows_weak_values else colors[0])]
    else:
        minimum, colors, normalized = stops[0], _build_diverging_colors(theme), []
    normalized += [
        ((stop - minimum) / (stops[-1] - minimum), color)
        for stop, color in zip(stops, colors, strict=True)
    ]
    return _ColorScale(stops, colors, minimum, normalized)


def _build_diverging_colors(theme: Theme) -> tuple[str, ...]:
    """Return five colors from `theme.second`, through `theme.neutral`, to `theme.first`."""
    neutral = theme.neutral

    def blend_with_neutral(color: str) -> str:
        channels = zip(parse_hex_color(color), parse_hex_color(neutral), strict=True)
        return "#" + bytes(int(0.6 * value + 0.4 * base) for value, base in channels).hex()

    negative, positive = theme.second, theme.first
    return negative, blend_with_neutral(negative), neutral, blend_with_neutral(positive), positive


def _format_cell(value: float) -> str:
    """Format the `value` of one cell, which is NaN if the cell is empty."""
    return "" if np.isnan(value) else format(value, select_te_format(abs(value)))


def _build_value_layer(grid: Grid, scale: _ColorScale) -> Trace:
    """Return the properties of the upper heatmap trace, which colors the visible values."""
    values = grid.visible_values.astype("f4")
    layer: Trace = {"name": "edges", "z": values, "zmin": scale.minimum, "zmax": scale.stops[-1]}
    layer |= {"colorscale": scale.normalized, "hoverinfo": "skip", "zorder": 1}
    if len(values) <= _MAX_ROWS_WITH_CELL_TEXT:
        cell_texts = [[_format_cell(value) for value in row] for row in values.tolist()]
        layer |= {"text": cell_texts, "texttemplate": "%{text}"}
    return layer


def _build_background_layer(grid: Grid, theme: Theme) -> Trace:
    """Return the properties of the lower heatmap trace: blank cells' colors, and all hover text."""
    indices = range(len(grid.names))
    if len(indices) > MAX_LABELLED_TICKERS:  # text for every pair would take megabytes
        hover_body, hover_texts = "Click for details.", None
    else:
        hover_body = "%{text}"
        hover_texts = [
            ["<br>".join(map(escape_label, grid.describe_cell(row, column))) for column in indices]
            for row in indices
        ]
    return {
        "name": "pairs",
        "z": _classify_blank_cells(grid.cells.values),
        "zmin": 0,
        "zmax": 2,
        "colorscale": list(zip((0, 0.5, 1), theme.blanks, strict=True)),
        "text": hover_texts,
        "hovertemplate": f"<b>%{{y}} → %{{x}}</b><br>{hover_body}<extra></extra>",
    }


def _classify_blank_cells(values: FloatArray) -> NDArray[np.int8]:
    """Return each cell's index in `_BLANK_LABELS`."""
    missing_class = 1 + np.eye(len(values))
    return (np.isnan(values) * missing_class).astype(np.int8)


def _build_axes(names: Sequence[str], theme: Theme) -> dict[str, Any]:
    """Return the layout's `xaxis` and `yaxis` for rows and columns called `names`."""
    row_count, short_names = len(names), abbreviate_names(names)
    aliases = zip(map(escape_label, names), map(escape_label, short_names), strict=True)
    ticks: dict[str, Any] = {
        "type": "category",
        "showgrid": False,
        "tickfont": {"size": float(np.clip(680 / row_count, 8, 13))},
        "labelalias": dict(aliases),
    }
    ticks |= {"dtick": 1} if row_count <= MAX_LABELLED_TICKERS else {"nticks": 48}
    labels_overlap = row_count * (max(map(len, short_names)) + 1) > _WIDTH_IN_CHARACTERS
    x_options = {"side": "top", "tickangle": -90 * labels_overlap, "range": [-0.5, row_count - 0.5]}
    return {
        "xaxis": build_axis(theme, "Target", **x_options, **ticks),
        "yaxis": build_axis(theme, "Source", range=[row_count - 0.5, -0.5], **ticks),
    }


def _build_legend_traces(title: str, scale: _ColorScale, theme: Theme) -> list[Trace]:
    """Return empty traces that create the legend, and a color bar with evenly spaced stops."""
    empty_trace = {"type": "scatter", "x": [None], "y": [None], "mode": "markers"}
    swatch = {"symbol": "square", "size": 11, "line": {"color": theme.muted, "width": 1}}
    legend_traces = [
        empty_trace | {"name": label, "marker": swatch | {"color": color}}
        for label, color in zip(_BLANK_LABELS, theme.blanks, strict=True)
    ]
    color_bar = {
        "title": {"text": title, "side": "right"},
        "tickvals": [0, 1, 2, 3, 4],
        "ticktext": scale.stops,
        "thickness": 10,
        "len": 0.5,
        "outlinewidth": 0,
        "xpad": 18,
        "x": 1,
    }
    even_scale = list(zip((0, 0.25, 0.5, 0.75, 1), scale.colors, strict=True))
    marker = {"color": [0], "cmin": 0, "cmax": 4, "colorscale": even_scale, "colorbar": color_bar}
    return [*legend_traces, empty_trace | {"showlegend": False, "marker": marker}]


def _build_sector_outlines(row_sectors: Sequence[str], theme: Theme) -> dict[str, Any]:
    """Return the layout's `shapes` and `annotations` that outline each run of one sector."""
    shapes, annotations, start = [], [], -0.5
    for sector, members in groupby(row_sectors):
        end = start + len(list(members))
        if sector:
            corners = {"x0": start, "x1": end, "y0": start, "y1": end}
            shapes.append({"type": "rect", "line": {"color": theme.muted, "width": 1}, **corners})
            max_length = max(int(_HEIGHT_IN_CHARACTERS * (end - start) / len(row_sectors)), 3)
            label = sector if len(sector) <= max_length else f"{sector[: max_length - 2]}…"
            annotations.append(
                {
                    "text": escape_label(label),
                    "showarrow": False,
                    "font": {"size": 10, "color": theme.muted},
                    "xref": "paper",
                    "x": 1,
                    "xanchor": "left",
                    "y": (start + end) / 2,
                    "textangle": 90,
                }
            )
        start = end
    return {"shapes": shapes, "annotations": annotations}
