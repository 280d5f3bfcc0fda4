"""Binning rules. A violation of any of them can create a false edge or reverse a true one."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from market_te import bin_events
from market_te.config.signals import build_default_signal
from tests.support import naive
from tests.support.market_data import OPEN_NS, make_events
from tests.support.preprocessing import bin_in_batches


def test_bins_are_half_open_and_empty_bins_are_zero():
    bins = bin_events(
        make_events(
            (0.05, "B", "order"),
            (0.1, "A", "order"),
            (0.199999999, "A", "order"),
            (0.35, "B", "order"),
        )
    )
    assert bins["time"][0] == datetime(2024, 1, 2, 14, 30, tzinfo=UTC)
    assert bins.drop("time").to_dict(as_series=False) == {"A": [0, 2, 0, 0], "B": [1, 0, 0, 1]}


def test_silence_of_one_minute_is_missing_and_shorter_silence_is_zero():
    seconds = (0, 59, 119, 120)
    counts = bin_events(make_events(*((second, "A", "order") for second in seconds)))["A"]
    assert counts[:591].to_list() == [1, *[0] * 589, 1]
    assert counts[591:1190].null_count() == 599
    assert counts[1190:].null_count() == 0


@pytest.mark.parametrize("gap_seconds", [100, 63_000])
def test_prices_are_not_carried_across_missing_time(gap_seconds):
    table = make_events(
        (0, "A", "quote", 10.0, 10.2),
        (1, "A", "quote", 10.1, 10.3),
        (gap_seconds, "A", "quote", 12.0, None),
        (gap_seconds + 1, "A", "quote", None, 12.2),
        (gap_seconds + 2, "A", "quote", None, 12.4),
    )
    changes = bin_events(table, "mid")["A"]
    assert changes.drop_nulls().to_list() == [0.1, 0.1]
    assert len(changes) == (103 if gap_seconds == 100 else 5)


def test_one_sided_quotes_are_forward_filled_in_input_order():
    table = make_events(
        (0, "A", "quote", 10.0, None),
        (0, "A", "quote", None, 10.1),
        (1, "A", "quote", 10.08, None),
        (1, "A", "quote", 10.04, None),
        (2, "A", "quote", 10.03, 10.11),
    )
    assert bin_events(table, "mid")["A"].to_list() == [None, 0.02, 0.0]


def test_halt_masks_only_the_halted_ticker():
    table = make_events(
        (0, "A", "order"),
        (0.15, "A", "halt"),
        (0.2, "B", "order"),
        (0.4, "A", "resume"),
        (0.5, "A", "order"),
    )
    bins = bin_events(table)
    assert bins["A"].to_list() == [1, None, None, None, 0, 1]
    assert bins["B"].to_list() == [0, 0, 1, 0, 0, 0]


def test_daily_bin_without_price_is_missing_for_that_ticker():
    days = [datetime(2023, 1, day) for day in (3, 4, 5, 6)]
    rows = [(day, ticker, 10.0 + index) for index, day in enumerate(days) for ticker in "AB"]
    table = pl.DataFrame(rows[:5] + rows[6:], ["date", "ticker", "close"], orient="row")
    assert bin_events(table, "mid")["B"].to_list() == [None, 1, None, 2]


@given(
    st.sampled_from(["orders", "mid"]),
    st.integers(0, 10_000),
    st.lists(st.integers(0, 60), max_size=8),
)
def test_bins_match_naive_reference_for_any_batching(measure, seed, split_indices):
    rng = np.random.default_rng(seed)
    bin_ns = build_default_signal(measure).bin
    steps = rng.choice([0, 0.25, 1, 3, 12], 60, p=[0.2, 0.4, 0.25, 0.1, 0.05])
    rows = []
    for offset_ns in np.cumsum(steps) * bin_ns:
        event = str(rng.choice(["order", "quote", "halt", "resume"], p=[0.44, 0.44, 0.05, 0.07]))
        sides = [10 + rng.integers(4) / 4, 11 + rng.integers(4) / 4]
        sides[rng.integers(2)] = None
        ticker = str(rng.choice(["A", "B"]))
        prices = sides if event == "quote" else [None] * 2
        rows.append((OPEN_NS + int(offset_ns), ticker, event, *prices))
    markers = [row[:2] for row in rows if row[2] in ("halt", "resume")]
    assume(len(markers) == len(set(markers)))
    schema = {"time": int, "ticker": str, "event": str, "bid": float, "ask": float}
    table = pl.DataFrame(rows, schema=schema, orient="row")
    bins, _ = bin_in_batches(table, measure, split_indices, 10 * bin_ns)
    expected = naive.bin_events(rows, ["A", "B"], measure, bin_ns, 10 * bin_ns)
    actual = {
        time_ns // bin_ns: values for time_ns, *values in bins.cast({"time": pl.Int64}).iter_rows()
    }
    assert set(expected) <= set(actual)
    for bin_index, values in actual.items():
        np.testing.assert_allclose(np.array(values, float), expected.get(bin_index, [np.nan] * 2))
