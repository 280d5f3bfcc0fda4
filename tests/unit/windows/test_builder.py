"""The rules by which a `WindowBuilder` masks bins and skips windows."""

import numpy as np
import pytest

from market_te.core.time import SECOND
from market_te.windows.builder import WindowBuilder


def make_builder(**overrides):
    """Return a builder of 998 one-second bins and 2 lags, with a stale limit of a minute."""
    settings = {"window_bins": 998, "lags": 2, "period": None, "bin_ns": SECOND}
    return WindowBuilder("test", "AB", **settings | {"stale_after_ns": 60 * SECOND} | overrides)


def make_values(silent_count=0, missing_count=0):
    """Return 1,000 bins of ones that start with missing bins and end with silent ones."""
    values = np.ones((1000, 2))
    values[:missing_count] = np.nan
    values[1000 - silent_count :] = 0
    return values


def test_trailing_silence_is_masked_in_a_copy():
    values = make_values(silent_count=59)
    window = make_builder().build_window(0, values)
    assert window.skip_reason is None
    assert np.flatnonzero(np.isnan(window.values).all(axis=1)).tolist() == list(range(941, 1000))
    assert not np.isnan(values).any()


@pytest.mark.parametrize(
    ("overrides", "values", "expected"),
    [
        ({}, make_values(silent_count=60), "nothing happened in its last 1m"),
        ({"stale_after_ns": None}, make_values(silent_count=60), None),
        ({}, make_values(missing_count=600), "40% of its rows are usable, and 50% are needed"),
        ({"is_level": True}, make_values(), "0% of its rows are usable, and 50% are needed"),
    ],
)
def test_skip_reason_names_the_violated_rule(overrides, values, expected):
    assert make_builder(**overrides).build_window(0, values).skip_reason == expected


def test_window_with_too_few_usable_rows_is_skipped():
    window = make_builder(window_bins=98).build_window(0, make_values()[:100])
    assert window.skip_reason.startswith("98 of its rows are usable")
