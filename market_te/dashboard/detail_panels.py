"""The responses of `/panels/close-up`: the network, the day so far, a pair, a ticker, or gaps."""

from collections.abc import Callable

import polars as pl

from market_te import figures
from market_te.analysis.null_consistency import estimate_null_consistency
from market_te.analysis.summaries.edges import format_net_flow_extremes
from market_te.core.time import MINUTE
from market_te.dashboard.intraday_estimate import SignalSpan
from market_te.dashboard.pair_panel import build_pair_panel
from market_te.dashboard.panels import PanelData
from market_te.dashboard.view_state import ViewState
from market_te.figures.network_diagram import MAX_ARROWS

# The day so far is estimated again only after this much more data.
_INTRADAY_REFRESH_NS = 5 * MINUTE


def build_detail_panel(state: ViewState) -> PanelData:
    """Return the `title` and, if there is one, the `figure` of the panel that `state` selects."""
    return _PANEL_BUILDERS[state.query.panel](state)


def _build_network_panel(state: ViewState) -> PanelData:
    """Plot the window's edges, over the day's direct edges if those are already estimated."""
    influence, query = state.influence, state.query
    direct = query.arrows == "direct" and hasattr(influence, "direct")
    intraday = state.view.intraday_estimator.find_result(_get_day_span(state)) if direct else None
    figure = figures.network(
        influence,
        state.order,
        state.theme,
        direct=direct,
        sectors=state.view.manifest.sectors if query.order == "sector" else None,
        by_flow=query.order == "net",
        pooled=intraday.influence if intraday else None,
    )
    graph = influence.direct if direct else influence
    edge_count = graph.reindex_tickers(state.displayed_tickers).significant
    noun = ("direct edge" if direct else "edge") + ("" if edge_count == 1 else "s")
    title = f"{edge_count:,} {noun} in this window"
    if edge_count > MAX_ARROWS:
        title += f", of which the strongest {MAX_ARROWS} are drawn"
    title += ". Blue nodes are net senders and orange ones net receivers, sized by net flow."
    return {"title": title, "figure": figure}


def _get_day_span(state: ViewState) -> SignalSpan:
    """Return the span from midnight to the window's end. Multi-day signals use all their bins."""
    start_ns = 0 if state.signal.spans_days else state.view.get_day_bounds(state.end_ns)[0]
    return SignalSpan(state.signal_name, start_ns, state.end_ns)


def _build_intraday_panel(state: ViewState) -> PanelData:
    """Plot the latest pooled graph of the day, and start a new estimate if that is out of date."""
    if not state.signal.is_two_stage:
        estimator_name = state.signal.estimator
        return {"title": f"{estimator_name} is too slow to pool here. Use `export --pooled`."}
    estimator, span = state.view.intraday_estimator, _get_day_span(state)
    result = estimator.find_result(span)
    needs_estimate = (
        result is None
        or span.end_ns - result.span.end_ns >= _INTRADAY_REFRESH_NS
        or (result.influence is None and result.span != span)
    )
    if needs_estimate:
        estimator.start_estimation(span)
    if result is None:
        return {"title": "Pooling the day so far...", "partial": True}
    if (pooled := result.influence) is None:
        return {"title": result.error, "partial": needs_estimate}
    title = f"The day to {state.format_clock_time(result.span.end_ns)}: "
    title += f"{pooled.significant:,} significant, {pooled.direct.significant:,} direct. "
    title += format_net_flow_extremes(pooled) + (" Updating..." if needs_estimate else "")
    return {"title": title, "figure": state.plot_matrix(pooled), "partial": needs_estimate}


def _build_ticker_panel(state: ViewState) -> PanelData:
    """Plot the requested ticker. Without an exact match, case and outer spaces are ignored."""
    influence, requested = state.influence, state.query.ticker or ""
    ticker_by_key = {ticker.casefold(): ticker for ticker in influence.tickers}
    is_exact = requested in influence.tickers
    if not (ticker := requested if is_exact else ticker_by_key.get(requested.strip().casefold())):
        return {
            "title": f"This window has no {requested}." if requested else "Click or type a ticker."
        }
    return {
        "title": f"{ticker} {influence.reasons.get(ticker, '')}",
        "figure": figures.ticker(influence, ticker, theme=state.theme),
    }


def _build_gap_panel(state: ViewState) -> PanelData:
    """Plot the window's consistency with the windows 1, 2, 4, ... steps earlier."""
    table = state.view.store.consistency(state.signal_name, state.end_ns)
    levels = [estimate_null_consistency(state.influence, overlap) for overlap in table["overlap"]]
    table = table.with_columns(pl.Series("noise", levels, pl.Float64))
    return {
        "title": "This window's top targets (row) and sources (column) against earlier windows'.",
        "figure": figures.consistency_by_gap(table, state.theme),
    }


_PANEL_BUILDERS: dict[str, Callable[[ViewState], PanelData]] = {
    "network": _build_network_panel,
    "day": _build_intraday_panel,
    "pair": build_pair_panel,
    "ticker": _build_ticker_panel,
    "gaps": _build_gap_panel,
}
