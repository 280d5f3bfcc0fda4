"""The detail panel of one pair: its TE over time, its z-scores by lag, and its two series."""

import numpy as np
import polars as pl

from market_te import figures
from market_te.config.signals import Signal
from market_te.core.array_types import FloatArray
from market_te.dashboard.panels import PanelData
from market_te.dashboard.view_state import ViewState
from market_te.figures.descriptions import describe_pair
from market_te.preprocessing.closures import find_open_rows


def build_pair_panel(state: ViewState) -> PanelData:
    """Return the `title` and the `figure` of the pair `state.query.source`, `.target`."""
    view, influence, signal = state.view, state.influence, state.signal
    source, target = tickers = state.query.source or "", state.query.target or ""
    if not set(tickers) <= set(influence.tickers):
        return {"title": "Click a cell of the matrix."}
    source_index, target_index = map(influence.tickers.index, tickers)
    sentences = describe_pair(influence, source_index, target_index, state.bin_ms)
    title = f"{source} → {target}: {' '.join(sentences)}"
    if source == target and not signal.source:
        return {"title": title}

    start_ns = state.end_ns - signal.window - signal.lags * signal.bin
    # Columns: the two tickers' target measure, then their source measure if the signal has one.
    values = view.store.read_bin_values(state.signal_name, tickers, start_ns, state.end_ns)
    if np.isnan(values).all():
        title += " The store no longer has this window's bins."
    elif signal.given:
        title += " The z by lag is not conditioned."
    times = pl.Series(np.arange(start_ns, state.end_ns, signal.bin)).cast(pl.Datetime("ns", "UTC"))
    local_times = times.dt.convert_time_zone(view.manifest.timezone).dt.replace_time_zone(None)
    source_label = f"{source}'s {signal.source}" if source == target else source
    bins = pl.DataFrame(
        {"the time": local_times, source_label: values[:, -2], target: values[:, 1]}
    )

    window_ends = view.list_chart_window_ends(state.signal_name, state.end_ns)
    history = view.build_pair_series(state.signal_name, window_ends, source, target)
    is_estimated = np.isfinite(influence.te[source_index, target_index])
    figure = figures.pair(
        history,
        _compute_z_by_lag(values, signal) if is_estimated else np.full((2, signal.lags), np.nan),
        bins,
        state.bin_ms,
        state.theme,
        chosen=view.to_local_time(state.end_ns),
        lag=influence.lag.item(source_index, target_index),
    )
    is_partial = history["time"][0] > view.to_local_time(window_ends[0])
    return {"title": title, "figure": figure, "partial": is_partial}


def _compute_z_by_lag(values: FloatArray, signal: Signal) -> FloatArray:
    """Return z-scores of shape (direction, lag) from `values` (bin, column), or NaN if too few."""
    # This loads scipy, which takes a second, so it is deferred to the first request for a pair.
    from market_te.estimation.screening.lag_profile import compute_lag_profile

    series = values[find_open_rows(values, signal)].T
    complete_row_count = np.isfinite(series).all(axis=0).sum()
    if complete_row_count <= 2 * signal.lags:
        return np.full((2, signal.lags), np.nan)
    if not signal.source:
        return compute_lag_profile(series, signal.lags, signal.period)
    # Each direction pairs one ticker's source measure with the other's target measure.
    forward, backward = (
        compute_lag_profile(series[columns], signal.lags, signal.period)[0]
        for columns in ([2, 1], [3, 0])
    )
    return np.array([forward, backward])
