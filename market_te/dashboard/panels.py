"""The responses of `/panels/window` and `/panels/charts`."""

from typing import Any

from market_te import figures
from market_te.analysis.null_consistency import estimate_null_consistency
from market_te.core.time import MILLISECOND, format_duration
from market_te.dashboard.ticker_table import build_ticker_table
from market_te.dashboard.tiles import build_tiles
from market_te.dashboard.timeline import build_timeline
from market_te.dashboard.view_state import ViewState
from market_te.figures.layout import build_reference_line

# A panel's JSON body. If it has `"partial": True`, the browser requests the panel again.
type PanelData = dict[str, Any]

_MIN_UNREPORTED_COVERAGE = 0.99
_MAX_LISTED_MISSING_TICKERS = 4


def build_window_panel(state: ViewState) -> PanelData:
    """Return all that the page renders together for the window of `state`. Times are in ms."""
    sectors, tickers = state.view.manifest.sectors, state.influence.tickers
    return {
        "signal": state.signal_name,
        "end": state.end_ns // MILLISECOND,
        "level": "sectors" if state.is_sector_level else "tickers",
        "caption": " · ".join(build_caption_parts(state)),
        "notes": " ".join(state.notes),
        "matrix": state.plot_matrix(),
        "tiles": build_tiles(state),
        "table": build_ticker_table(state),
        "tickers": tickers,
        "sectors": sorted({sectors[ticker] for ticker in tickers if ticker in sectors}),
        "timeline": build_timeline(state),
    }


def build_caption_parts(state: ViewState) -> list[str]:
    """Return phrases on the window of `state`: its span, its baseline and its missing data."""
    parts = [f"{format_duration(state.signal.window)} to {state.format_timestamp(state.end_ns)}"]
    if state.query.metric == "change":
        parts.append(
            f"changes beyond the error since {state.format_clock_time(state.earlier_end_ns)}"
            if state.earlier_end_ns
            else "no earlier window yet"
        )
    record = state.view.store.read_record(state.signal_name, state.end_ns)
    if record and record.share < _MIN_UNREPORTED_COVERAGE:
        parts.append(f"{record.share:.0%} of the window has data")
    if missing_tickers := list(state.influence.reasons):
        if len(missing_tickers) > _MAX_LISTED_MISSING_TICKERS:
            missing_tickers[_MAX_LISTED_MISSING_TICKERS:] = ["..."]
        parts.append(f"no data for {', '.join(missing_tickers)}")
    return parts


def build_charts_panel(state: ViewState) -> PanelData:
    """Return the consistency (`history`) and `connectedness` charts around `state`'s window."""
    view, overlap, theme = state.view, state.signal.overlap, state.theme
    window_ends = view.list_chart_window_ends(state.signal_name, state.end_ns)
    scores = view.build_score_series(state.signal_name, window_ends)
    alerts = view.list_alert_labels(state.signal_name, window_ends)
    null_consistency = estimate_null_consistency(state.influence, overlap) if overlap else 0.0
    charts = {
        "history": figures.consistency_over_time(scores, null_consistency, alerts, theme),
        "connectedness": figures.connectedness(scores, theme),
    }
    window_marker = build_reference_line("x", view.to_local_time(state.end_ns), theme.muted)
    for chart in charts.values():
        layout = chart["layout"]
        layout.setdefault("shapes", []).append(window_marker)
        layout["legend"] |= {"font": {"size": 9}, "x": 1.02}
        if not state.signal.spans_days:
            layout["xaxis"]["tickformat"] = "%H:%M"
    return charts | {"partial": scores["time"][0] > view.to_local_time(window_ends[0])}
