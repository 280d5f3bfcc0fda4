"""The detail figure of one pair: TE over time, z-scores by lag, and the two binned series."""

from datetime import datetime
from statistics import NormalDist
from typing import Any

import numpy as np
import polars as pl

from market_te.core.array_types import FloatArray
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL
from market_te.figures.layout import Figure, Trace, build_axis, build_figure, escape_label
from market_te.figures.theme import DARK, Theme, parse_hex_color

_LAG_TICKS = [0.01, 0.1, 0.3, 1, 3, 10, 30, 100, 1000]


def pair(
    history: pl.DataFrame,
    evidence: FloatArray,
    bins: pl.DataFrame,
    bin_ms: float,
    theme: Theme = DARK,
    *,
    chosen: datetime | None = None,
    lag: int = 0,
) -> Figure:
    """Plot, from the top: TE in both directions over time, z-scores by lag, and the two series.

    Args:
        history: One row per window, with `time` and the `forward` and `back` TE in nats. Each
            direction may also have an `_error` and a `_q_value` column.
        evidence: Z-scores of shape (direction, lag), with the forward direction first and lags
            from 1.
        bins: Three columns, in this order: the time, the source's values and the target's. The
            last two are named after their tickers.
        bin_ms: The bin width in milliseconds.
        theme: The colors.
        chosen: The end of the window to mark in the top chart, or None.
        lag: The lag to mark, in bins, or 0 for none.
    """
    time_column, source, target = bins.columns
    lag_step, lag_unit = (bin_ms / 1000, " s") if bin_ms <= 1000 else (1, " bins")
    time_axis = {"x0": bins[time_column][0], "dx": bin_ms, "xaxis": "x3"} if len(bins) else {}
    directions = (
        ("forward", source, target, theme.first),
        ("back", target, source, theme.second),
    )
    traces = []
    for index, (direction, ticker, other_ticker, color) in enumerate(directions):
        line: Trace = {"type": "scatter", "mode": "lines", "showlegend": False}
        line |= {"line": {"color": color, "width": 1}, "name": escape_label(ticker)}
        lag_profile = {"x0": lag_step, "dx": lag_step, "y": evidence[index]}
        series = {"y": bins[ticker].cast(pl.Float32).to_numpy(), "yaxis": f"y{3 + index}"}
        legend_name = escape_label(f"{ticker} → {other_ticker}")
        traces += _build_history_traces(history, direction, legend_name, color)
        traces.append(line | lag_profile | {"xaxis": "x2", "yaxis": "y2"})
        traces.append(line | time_axis | series)
    # The two-sided critical value, with a Bonferroni correction for the number of lags.
    threshold = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / (2 * evidence.shape[1]))
    shapes = [
        _build_threshold_line(threshold, "threshold", theme),
        _build_threshold_line(-threshold, "", theme),
    ]
    if chosen:
        shapes.append(_build_vertical_line(chosen, "", "", theme))
    if lag:
        shapes.append(_build_vertical_line(lag * lag_step, "2", "stored lag", theme))
    return build_figure(
        theme,
        traces,
        xaxis=build_axis(theme, type="date"),
        yaxis=build_axis(theme, "TE, nats", domain=[0.7, 1], rangemode="tozero"),
        xaxis2=build_axis(theme, anchor="y2", type="log", ticksuffix=lag_unit, tickvals=_LAG_TICKS),
        yaxis2=build_axis(theme, "z by lag", domain=[0.34, 0.57], anchor="x2"),
        xaxis3=build_axis(theme, type="date", anchor="y4"),
        yaxis3=build_axis(theme, "source", domain=[0.14, 0.26], anchor="x3"),
        yaxis4=build_axis(theme, "target", domain=[0, 0.12], anchor="x3"),
        shapes=shapes,
    )


def _build_history_traces(
    history: pl.DataFrame, direction: str, name: str, color: str
) -> list[Trace]:
    """Return a band of two standard errors, and a line with a marker on each significant window."""
    te, missing = history[direction].to_numpy(), pl.Series([np.nan] * len(history))
    standard_error = history.get_column(f"{direction}_error", default=missing).to_numpy()
    q_value = history.get_column(f"{direction}_q_value", default=missing).to_numpy()
    base = {"type": "scatter", "x": history["time"].to_list(), "legendgroup": direction}
    bound = base | {"mode": "lines", "line": {"width": 0}, "showlegend": False, "hoverinfo": "skip"}
    # Plotly would fill across a NaN, so the band collapses to 0 at a missing window.
    lower_bound, upper_bound = te - 2 * standard_error, te + 2 * standard_error
    lower = np.nan_to_num(lower_bound).clip(0)
    upper = np.nan_to_num(upper_bound)
    red, green, blue = parse_hex_color(color)
    marker_sizes = np.where(q_value <= SIGNIFICANCE_LEVEL, 5, 0)
    marker = {"size": marker_sizes, "line": {"width": 0}, "opacity": 1}
    line = {"mode": "lines+markers", "line": {"color": color, "width": 1.2}, "marker": marker}
    return [
        bound | {"y": lower},
        bound | {"y": upper, "fill": "tonexty", "fillcolor": f"rgba({red},{green},{blue},0.18)"},
        base | line | {"y": te, "name": name},
    ]


def _build_threshold_line(z_score: float, label: str, theme: Theme) -> dict[str, Any]:
    """Return a horizontal line at `z_score` in the lag chart."""
    position = {"xref": "paper", "x0": 0, "x1": 1, "yref": "y2", "y0": z_score, "y1": z_score}
    return position | _build_line_style(label, theme, textposition="end", yanchor="bottom")


def _build_vertical_line(x: object, axis_suffix: str, label: str, theme: Theme) -> dict[str, Any]:
    """Return a vertical line at `x` in the subplot whose axis names end in `axis_suffix`."""
    position: dict[str, object] = {"xref": f"x{axis_suffix}", "x0": x, "x1": x}
    position |= {"yref": f"y{axis_suffix} domain", "y0": 0, "y1": 1}
    style = _build_line_style(label, theme, textposition="end", textangle=0, xanchor="left")
    return position | style


def _build_line_style(label: str, theme: Theme, **label_position: Any) -> dict[str, Any]:
    """Return the style of a dotted line shape with `label`."""
    return {
        "type": "line",
        "line": {"color": theme.muted, "width": 1, "dash": "dot"},
        "label": {"text": label, "font": {"size": 10, "color": theme.muted}, **label_position},
    }
