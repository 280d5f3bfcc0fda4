"""Charts of rank consistency (average precision), over time and by the gap between windows."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import polars as pl

from market_te.core.time import format_duration
from market_te.figures.layout import (
    TIME_SERIES_MARGIN,
    Figure,
    Trace,
    build_axis,
    build_figure,
    build_line_trace,
    build_reference_line,
    escape_label,
)
from market_te.figures.theme import DARK, Theme


def consistency_over_time(
    table: pl.DataFrame,
    noise: float,
    alerts: Sequence[tuple[datetime, str]] = (),
    theme: Theme = DARK,
) -> Figure:
    """Plot row and column consistency over time, with its reference levels and the alerts.

    Args:
        table: One row per window, with `time` and `chance`; `row` and `column`, scored against the
            last window that does not overlap it; and `previous`, scored against the window just
            before it.
        noise: The `previous` score of independent tickers, which is due to the overlap
            alone. If it is 0 or NaN the windows do not overlap, and `previous` is not plotted.
        alerts: The time and the message of each alert to mark.
        theme: The colors.
    """
    times = table["time"].to_list()
    traces = [
        build_line_trace(times, table["row"].to_numpy(), "row", theme.first),
        build_line_trace(times, table["column"].to_numpy(), "column", theme.second),
    ]
    if noise > 0:
        previous = table["previous"].to_numpy()
        traces.append(build_line_trace(times, previous, "overlap", theme.muted, dash="dot"))
    alert_markers = {
        "type": "scatter",
        "x": [time for time, _ in alerts],
        "y": [0.05] * len(alerts),
        "text": [escape_label(message) for _, message in alerts],
        "name": "alert",
        "mode": "markers",
        "marker": {"symbol": "triangle-up", "size": 11, "color": theme.alarm},
        "hovertemplate": "%{text}<extra></extra>",
    }
    reference_levels = {
        "chance": (table["chance"].drop_nans().median(), "dash"),
        "noise in<br>overlap": (noise, "dot"),
    }
    return _build_precision_figure(theme, [*traces, alert_markers], "date", reference_levels)


def consistency_by_gap(table: pl.DataFrame, theme: Theme = DARK) -> Figure:
    """Plot one window's consistency with earlier windows. Overlapping ones have hollow markers.

    Args:
        table: `Store.consistency` of one window, with an added column `noise`: the score of
            independent tickers at each row's overlap.
        theme: The colors.
    """
    gaps = [format_duration(gap_ns) for gap_ns in table["gap"].to_physical()]
    symbols = ["circle-open" if overlap else "circle" for overlap in table["overlap"]]
    marker = {"marker": {"size": 7, "symbol": symbols}}
    traces = [
        build_line_trace(gaps, table["row"].to_numpy(), "row", theme.first) | marker,
        build_line_trace(gaps, table["column"].to_numpy(), "column", theme.second) | marker,
        build_line_trace(gaps, table["noise"].to_numpy(), "noise alone", theme.muted, dash="dot"),
    ]
    reference_levels = {"chance": (table["chance"].drop_nans().median(), "dash")}
    figure = _build_precision_figure(theme, traces, "category", reference_levels)
    if overlapping_count := int((table["overlap"] > 0).sum()):
        figure["layout"]["shapes"].append(_build_overlap_band(overlapping_count, theme))
    return figure


def _build_overlap_band(gap_count: int, theme: Theme) -> dict[str, Any]:
    """Return a labelled rectangle behind the first `gap_count` gaps."""
    return {
        "type": "rect",
        "x0": -0.5,
        "x1": gap_count - 0.5,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "fillcolor": theme.neutral,
        "line": {"width": 0},
        "layer": "below",
        "label": {
            "text": "windows overlap",
            "textposition": "bottom center",
            "font": {"color": theme.muted},
        },
    }


def _build_precision_figure(
    theme: Theme,
    traces: Sequence[Trace],
    x_axis_type: Literal["date", "category"],
    reference_levels: Mapping[str, tuple[Any, str]],
) -> Figure:
    """Return a figure with a precision axis, and a line for each positive reference level.

    `reference_levels` maps a label to a level and a dash style. The labels are in the margin, where
    they cannot hide a trace.
    """
    label_style = {
        "xref": "paper",
        "x": 1,
        "xanchor": "left",
        "align": "left",
        "showarrow": False,
        "font": {"color": theme.muted, "size": 10},
    }
    lines, labels = [], []
    for name, (level, dash) in reference_levels.items():
        if isinstance(level, float) and level > 0:
            # Chance is the lowest level, so a label below its line cannot collide with another.
            anchor = "top" if name == "chance" else "bottom"
            lines.append(build_reference_line("y", level, theme.muted, dash))
            labels.append(label_style | {"y": level, "text": name, "yanchor": anchor})
    return build_figure(
        theme,
        traces,
        xaxis=build_axis(theme, "gap" if x_axis_type == "category" else "", type=x_axis_type),
        yaxis=build_axis(theme, "precision", range=[0, 1.04]),
        margin=TIME_SERIES_MARGIN,
        shapes=lines,
        annotations=labels,
    )
