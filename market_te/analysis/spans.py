"""Restrict bins to a span of time, or to the same hours of each day."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from market_te.core.array_types import BoolArray, IntArray
from market_te.core.errors import InputError
from market_te.core.events import TIME_DTYPE
from market_te.core.time import DAY, HOUR, MINUTE, SECOND
from market_te.preprocessing.binning import Bins

# The start and the exclusive end of some hours of each day, like ("09:30", "12:00").
type ClockRange = tuple[str, str]
# The start and the exclusive end in ns, and the hours of each day. None means no limit.
type TimeSpan = tuple[int | None, int | None, ClockRange | None]

_CLOCK_TIME = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?")


def slice_bins(runs: Iterable[Bins], first_bin: int, end_bin: int) -> Iterator[Bins]:
    """Yield the part of each of `runs` whose bin indices are in `[first_bin, end_bin)`."""
    for bins in runs:
        start_bin = max(first_bin, bins.first_bin)
        rows = slice(start_bin - bins.first_bin, max(end_bin - bins.first_bin, 0))
        yield Bins(start_bin, bins.values[rows])


def mask_outside_hours(
    runs: Iterable[Bins], bin_ns: int, timezone: str, between: ClockRange
) -> Iterator[Bins]:
    """Set the bins that start outside some hours to NaN, and drop the runs that have no others.

    Args:
        runs: Runs of consecutive bins.
        bin_ns: The length of a bin.
        timezone: The zone of the clock times.
        between: The hours to keep of each day.
    """
    for bins in runs:
        starts_ns = (bins.first_bin + np.arange(len(bins.values))) * bin_ns
        is_inside = _is_within_hours(starts_ns, timezone, between)
        if is_inside.any():
            yield Bins(bins.first_bin, np.where(is_inside[:, None], bins.values, np.nan))


def has_overlap(stored_range: tuple[int, int], timezone: str, *spans: TimeSpan) -> bool:
    """Return whether all spans have at least one second of stored time in common.

    Args:
        stored_range: The start and the end of the stored bins, in ns.
        timezone: The zone of the spans' clock times.
        *spans: The spans to intersect.
    """
    stored_start, stored_end = stored_range
    start_ns = max(stored_start, *(start or 0 for start, _, _ in spans))
    # Clock ranges repeat daily, so two days include every time of day.
    end_ns = min(stored_end, start_ns + 2 * DAY, *(end or stored_end for _, end, _ in spans))
    times_ns = np.arange(start_ns, end_ns, SECOND)
    for _, _, between in spans:
        if between:
            times_ns = times_ns[_is_within_hours(times_ns, timezone, between)]
    return len(times_ns) > 0


def parse_clock_range(between: ClockRange) -> tuple[int, int]:
    """Convert the two clock times of `between` to ns since midnight.

    Raises:
        InputError: They are not two different times of the form HH:MM or HH:MM:SS.
    """
    matches = [_CLOCK_TIME.fullmatch(str(text).strip()) for text in between]
    times_ns = [
        int(match[1]) * HOUR + int(match[2]) * MINUTE + int(match[3] or 0) * SECOND
        for match in matches
        if match
    ]
    if not len(times_ns) == len(matches) == 2 or times_ns[0] == times_ns[1]:
        raise InputError(f'between takes two times of day, like ("09:30", "12:00"), not {between}.')
    return times_ns[0], times_ns[1]


def _is_within_hours(times_ns: IntArray, timezone: str, between: ClockRange) -> BoolArray:
    """Test each time against a range of clock times, which may wrap around midnight."""
    start_ns, end_ns = parse_clock_range(between)
    local_times = pl.Series(times_ns).cast(TIME_DTYPE).dt.convert_time_zone(timezone)
    since_midnight_ns = local_times.dt.time().to_physical().to_numpy()
    length_ns = (end_ns - start_ns) % DAY or DAY
    return (since_midnight_ns - start_ns) % DAY < length_ns
