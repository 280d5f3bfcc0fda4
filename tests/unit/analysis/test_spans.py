"""Time spans and daily clock ranges."""

import numpy as np
import pytest

from market_te import InputError
from market_te.analysis.spans import has_overlap, mask_outside_hours, parse_clock_range
from market_te.core.time import DAY, HOUR
from market_te.preprocessing.binning import Bins


def test_clock_range_wraps_around_midnight():
    [bins] = mask_outside_hours([Bins(0, np.ones((24, 1)))], HOUR, "UTC", ("22:00", "02:00"))
    assert np.flatnonzero(bins.values == 1).tolist() == [0, 1, 22, 23]


@pytest.mark.parametrize("between", [("09:30", "09:30"), ("25:00", "26:00"), ("09:30",)])
def test_invalid_clock_range_is_rejected(between):
    with pytest.raises(InputError, match="two times of day"):
        parse_clock_range(between)


@pytest.mark.parametrize(
    ("other_span", "expected"),
    [
        ((None, None, ("12:00", "16:00")), False),
        ((None, None, ("11:59", "16:00")), True),
        ((DAY + 13 * HOUR, DAY + 14 * HOUR, None), False),
        ((DAY + 11 * HOUR, DAY + 14 * HOUR, None), True),
    ],
)
def test_overlap_intersects_times_and_clock_ranges(other_span, expected):
    mornings = (None, None, ("09:30", "12:00"))
    assert has_overlap((0, 5 * DAY), "UTC", mornings, other_span) is expected
