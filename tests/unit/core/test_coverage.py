"""Complete rows, and the usable fraction of a window."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from market_te.core.coverage import compute_usable_fraction, find_complete_rows


@given(st.integers(0, 1000), st.integers(0, 50))
def test_complete_row_requires_the_bin_and_all_its_lags(seed, lags):
    observed = np.random.default_rng(seed).random(40) < 0.9
    expected = [now >= lags and observed[now - lags : now + 1].all() for now in range(40)]
    assert find_complete_rows(observed, lags).tolist() == expected


def test_usable_fraction_requires_two_complete_tickers():
    values = np.zeros((3, 12))
    values[0] = values[1, 5] = np.nan
    assert compute_usable_fraction(values, lags=2) == pytest.approx(7 / 10)
