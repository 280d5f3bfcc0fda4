"""Parsing and formatting of durations and timestamps."""

import pytest

from market_te import InputError
from market_te.core.time import (
    HOUR,
    format_duration,
    format_time,
    parse_duration,
    to_nanoseconds,
)


@pytest.mark.parametrize("text", ["0ms", "0.5ms", "100ms", "90s", "5m", "36h", "7d"])
def test_duration_round_trips_through_text(text):
    assert format_duration(parse_duration(text)) == text


def test_naive_time_is_interpreted_in_given_timezone():
    time_ns = to_nanoseconds("2024-01-02T09:30:00", "America/New_York")
    assert time_ns == to_nanoseconds("2024-01-02T09:30:00") + 5 * HOUR
    assert format_time(time_ns) == "2024-01-02 14:30:00 UTC"


@pytest.mark.parametrize("text", ["1M", " 3 M", "1.5M"])
def test_upper_case_m_is_rejected_as_ambiguous(text):
    with pytest.raises(InputError, match="could mean minutes or months"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["1H", "60MIN", "3600S", "60m"])
def test_unambiguous_units_are_case_insensitive(text):
    assert parse_duration(text) == HOUR
