"""The automatic choice of bins, windows, steps and lags."""

import numpy as np
import pytest

from market_te import InputError
from market_te.config.signals import Signal, build_default_signal
from market_te.config.window_selection import (
    DEFAULT_LAGS,
    WINDOW_KEYS,
    RollingWindow,
    adapt_to_store,
    select_bin,
    select_finest_bin,
    select_lags,
    select_lags_for_data,
    select_pooling_block_bins,
    select_rolling_window,
    shorten_windows,
)
from market_te.core.limits import MAX_WINDOW_BINS
from market_te.core.time import DAY, MINUTE, SECOND


def make_signal(measure="mid", **settings):
    return Signal.model_validate({"measure": measure} | settings)


def get_window_settings(signal):
    fields = signal.model_dump()
    return tuple(fields[key] for key in WINDOW_KEYS)


@pytest.mark.parametrize(
    ("explicit", "expected"),
    [
        ({"bin": "200ms"}, ("200ms", "5m", "30s", 120)),
        ({"measure": "mid", "bin": "10ms"}, ("10ms", "36s", "2s", 120)),
        ({"bin": "1s"}, ("1s", "50m", "5m", 120)),
        ({"window": "30s"}, ("100ms", "30s", "30s", 5)),
        ({"bin": "1d", "window": "500d"}, ("1d", "500d", "28d", 5)),
    ],
)
def test_omitted_settings_are_derived_from_explicit_settings(explicit, expected):
    signal = make_signal(**{"measure": "orders"} | explicit)
    assert get_window_settings(signal) == expected
    assert signal.model_fields_set == {"measure", *explicit}


@pytest.mark.parametrize(
    ("grid_ns", "min_spacing_ns", "is_bar_data", "expected_ns"),
    [
        (1, 1, False, 1),
        (SECOND, 3 * SECOND, False, SECOND),
        (SECOND, 3 * SECOND, True, 3 * SECOND),
        (MINUTE, DAY - 60 * MINUTE, True, DAY),
        (MINUTE, 7 * DAY, True, 7 * DAY),
        (MINUTE, 29 * DAY, True, 28 * DAY),
    ],
)
def test_finest_bin_follows_grid_and_bar_spacing(grid_ns, min_spacing_ns, is_bar_data, expected_ns):
    assert select_finest_bin(grid_ns, min_spacing_ns, is_bar_data) == expected_ns


def test_coarse_timestamps_increase_default_bin_and_reject_explicit_bin():
    assert select_bin(make_signal(), 1) == SECOND
    assert select_bin(make_signal(), MINUTE) == MINUTE
    with pytest.raises(InputError, match=r'coarse for bins of 1s. Omit bin, or set it to "1m"'):
        select_bin(make_signal(bin="1s"), MINUTE)


@pytest.mark.parametrize(
    ("segment_lengths", "expected"), [([5000], 120), ([390], 5), ([390] * 5, 30), ([50], 1)]
)
def test_lags_decrease_with_segment_length(segment_lengths, expected):
    assert select_lags(segment_lengths) == expected


def test_ticker_with_second_most_data_determines_lags(caplog):
    observed = np.ones((3, 1000), np.bool_)
    observed[2, 300:] = False
    assert select_lags_for_data(observed, None) == DEFAULT_LAGS
    assert not caplog.text
    observed[1, 300:] = False
    assert select_lags_for_data(observed, None) == 5
    assert "Using lags=5" in caplog.text


@pytest.mark.parametrize(
    ("span_bins", "window_bins", "step_bins", "expected"),
    [
        (9000, None, None, RollingWindow(3000, 3000, 120, covers_all_data=False)),
        (1000, None, None, RollingWindow(1000, 1000, 120, covers_all_data=True)),
        (1000, None, 100, RollingWindow(1000, 100, 120, covers_all_data=False)),
        (1000, 300, None, RollingWindow(300, 300, 5, covers_all_data=False)),
    ],
)
def test_rolling_defaults_fit_data_length(span_bins, window_bins, step_bins, expected):
    options = {"lags": DEFAULT_LAGS, "lags_are_explicit": False, "period": None}
    window = select_rolling_window(
        span_bins, window_bins=window_bins, step_bins=step_bins, **options
    )
    assert window == expected


def test_rolling_window_too_short_for_explicit_lags_is_rejected():
    with pytest.raises(InputError, match="at least 360 bins, not 300"):
        select_rolling_window(
            1000, window_bins=300, step_bins=None, lags=120, lags_are_explicit=True, period=None
        )


@pytest.mark.parametrize(
    ("estimator", "column_count", "expected"),
    [("gbm", 64, 25_000), ("gbm", 2, MAX_WINDOW_BINS), ("gbm", 1000, 3600), ("granger", 64, 3600)],
)
def test_pooling_block_is_bounded_by_memory_and_window(estimator, column_count, expected):
    assert select_pooling_block_bins(make_signal(estimator=estimator), column_count) == expected


def test_recorded_signal_adopts_stored_settings_unless_explicit():
    stored_signal = make_signal(window="10m", step="1m", lags=5)
    adapted = adapt_to_store(make_signal(lags=7), stored_signal, live=False)
    assert get_window_settings(adapted) == ("1s", "10m", "1m", 7)


def test_live_signal_keeps_its_window_settings():
    adapted = adapt_to_store(make_signal(), make_signal(window="10m", step="1m"), live=True)
    assert adapted == make_signal()


@pytest.mark.parametrize(
    ("orders_window_count", "require_all", "expected_names"),
    [(4, False, set()), (4, True, {"mid"}), (0, False, {"orders", "mid"})],
)
def test_optional_signal_is_shortened_only_if_no_signal_has_windows(
    orders_window_count, require_all, expected_names
):
    signals = {name: build_default_signal(name) for name in ("orders", "mid")}
    segments = dict.fromkeys(signals, np.array([[0, 10 * MINUTE, 600]]))
    window_counts = {"orders": orders_window_count}
    shortened = shorten_windows(signals, signals, segments, window_counts, require_all)
    assert set(shortened) == expected_names
    if expected_names:
        assert get_window_settings(shortened["mid"]) == ("1s", "10m", "1m", 10)


def test_shortening_returns_none_for_insufficient_data():
    signals, segments = {"mid": make_signal()}, {"mid": np.array([[0, MINUTE, 60]])}
    assert shorten_windows(signals, signals, segments, {}, require_all=True) == {"mid": None}
