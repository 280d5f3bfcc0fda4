"""Charts of connectedness, of forecast skill, and of the comparison between two spans."""

import polars as pl

from market_te.core.time import MILLISECOND, format_duration
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL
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


def connectedness(table: pl.DataFrame, theme: Theme = DARK) -> Figure:
    """Plot connectedness, the mean significant TE that a ticker receives, over time.

    Args:
        table: One row per window, with `time` and `connectedness` in nats per ticker.
        theme: The colors.
    """
    times, values = table["time"].to_list(), table["connectedness"].to_numpy()
    return build_figure(
        theme,
        [build_line_trace(times, values, "", theme.first)],
        xaxis=build_axis(theme, type="date", tickangle=0, nticks=4),
        yaxis=build_axis(theme, "nats a ticker", rangemode="tozero"),
        showlegend=False,
        margin=TIME_SERIES_MARGIN,
    )


def skill(table: pl.DataFrame, theme: Theme = DARK) -> Figure:
    """Plot the out-of-sample variance reduction by horizon, with two standard errors.

    Args:
        table: The skill table of `validate_edges`: `horizon_ms`, the fraction of forecast error
            variance removed by `edges` and by `random` pairs, and the standard `error`.
        theme: The colors.
    """
    horizons = [format_duration(horizon_ms * MILLISECOND) for horizon_ms in table["horizon_ms"]]
    edges = build_line_trace(horizons, table["edges"].to_list(), "significant edges", theme.first)
    edges["error_y"] = {"array": (2 * table["error"]).to_list()}
    control = build_line_trace(horizons, table["random"].to_list(), "random pairs", theme.second)
    return build_figure(
        theme,
        [edges, control],
        xaxis=build_axis(theme, "horizon", type="category"),
        yaxis=build_axis(theme, "forecast variance removed", tickformat=".1%"),
        shapes=[build_reference_line("y", 0, theme.muted)],
    )


def comparison(table: pl.DataFrame, theme: Theme = DARK) -> Figure:
    """Plot each pair's TE in the second span against its TE in the first.

    Pairs that differ significantly are colored, and have error bars of two standard errors.

    Args:
        table: The result of `market_te.compare`, with TE in nats.
        theme: The colors.
    """
    is_significant = pl.col("q_value").fill_null(1) <= SIGNIFICANCE_LEVEL
    unchanged = table.filter(~is_significant)
    increased = table.filter(is_significant, pl.col("difference") > 0)
    decreased = table.filter(is_significant, pl.col("difference") < 0)
    traces = [
        _build_comparison_trace(unchanged, "within the error", theme.muted, show_errors=False),
        _build_comparison_trace(increased, "rose", theme.first, show_errors=True),
        _build_comparison_trace(decreased, "fell", theme.second, show_errors=True),
    ]
    max_te = table.select(pl.max_horizontal("first_te", "second_te").max()).item()
    identity_line = {"type": "line", "x0": 0, "y0": 0, "x1": max_te, "y1": max_te, "layer": "below"}
    return build_figure(
        theme,
        traces,
        xaxis=build_axis(theme, "first TE, nats"),
        yaxis=build_axis(theme, "second TE, nats"),
        shapes=[identity_line | {"line": {"color": theme.muted, "width": 1}}],
    )


def _build_comparison_trace(
    pairs: pl.DataFrame, name: str, color: str, *, show_errors: bool
) -> Trace:
    """Return a scatter trace with one marker per row of `pairs`."""
    error_bars = {"array": (2 * pairs["standard_error"]).to_list(), "thickness": 0.6, "width": 0}
    return {
        "type": "scatter",
        "mode": "markers",
        "name": f"{name} ({len(pairs):,})",
        "x": pairs["first_te"].to_list(),
        "y": pairs["second_te"].to_list(),
        "text": [escape_label(f"{source} → {target}") for source, target, *_ in pairs.iter_rows()],
        "marker": {"color": color, "size": 5},
        "error_y": error_bars | {"visible": show_errors},
        "hovertemplate": "%{text}: %{x:.4f}, then %{y:.4f}<extra></extra>",
    }
