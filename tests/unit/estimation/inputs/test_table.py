"""The time grid of a table, and the errors for tables that cannot be aligned."""

import numpy as np
import pandas as pd
import pytest

from market_te import InputError
from market_te.estimation.inputs.table import SeriesTable

LAGS = 2


def make_table(seconds, tickers="AB"):
    """Return a table with a row at each of `seconds`, whose values are those seconds."""
    index = pd.Timestamp("2024-01-02") + pd.to_timedelta(seconds, unit="s")
    return SeriesTable.from_values(pd.DataFrame(dict.fromkeys(tickers, seconds), index), LAGS)


def test_rows_are_sorted_and_gaps_are_padded_up_to_lags():
    table = make_table([3, 1, 0, 60])
    np.testing.assert_array_equal(table.values[0], [0, 1, np.nan, 3, np.nan, np.nan, 60])
    assert table.bin_width == 10**9
    assert table.bin_indices[-1] - table.bin_indices[0] == 60


def test_sources_are_aligned_by_time():
    sources = make_table([0, 1, 2]).align_sources(make_table([1, 2, 3], "BA"))
    assert sources.tickers == ("A", "B")
    np.testing.assert_array_equal(sources.values[0], [np.nan, 1, 2])


@pytest.mark.parametrize(
    ("seconds", "message"),
    [
        ([0, 1, 1], "same time, 2024-01-02T00:00:01"),
        ([0, 2, 5], "not on a regular grid: the step to 2024-01-02T00:00:05"),
    ],
)
def test_invalid_time_is_named_in_error(seconds, message):
    with pytest.raises(InputError, match=message):
        make_table(seconds)


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (make_table([0, 1, 2], "ABC"), "'C' is in only one"),
        (make_table([0, 2, 4]), "sources has bins of 2 s and values has bins of 1 s"),
        (make_table([7, 8, 9]), "no time in common"),
        (SeriesTable(("A", "B"), np.ones((2, 5)), np.arange(5)), "5 rows and values has 3"),
    ],
)
def test_mismatched_sources_raise_input_error(sources, message):
    with pytest.raises(InputError, match=message):
        make_table([0, 1, 2]).align_sources(sources)
