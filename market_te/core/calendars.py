"""Trading sessions from `exchange_calendars`, which is imported only when a calendar is used.

A `calendar` is an `exchange_calendars` name such as "XNYS", or `ALWAYS_OPEN`.
"""

from functools import cache
from typing import Any

import numpy as np

from market_te.core.array_types import BoolArray, IntArray
from market_te.core.errors import InputError, suggest_choice
from market_te.core.time import DAY, to_datetime

ALWAYS_OPEN = "24/7"
US_EQUITIES = "XNYS"
NEW_YORK = "America/New_York"


def check_calendar(calendar: str) -> str:
    """Return `calendar` if it is a known name, and raise `InputError` otherwise."""
    import exchange_calendars

    if calendar not in (names := exchange_calendars.get_calendar_names()):
        suggestion = suggest_choice(calendar, [US_EQUITIES, *names])
        raise InputError(f"There is no calendar {calendar!r}. {suggestion}")
    return calendar


def get_calendar_timezone(calendar: str | None) -> str:
    """Return the time zone of the exchange of `calendar`, or "UTC" if there is no exchange."""
    return "UTC" if calendar in (None, ALWAYS_OPEN) else str(_load_calendar(calendar, 2024).tz)


def get_sessions(calendar: str, start_ns: int, end_ns: int) -> IntArray:
    """Return the sessions of `calendar`, clipped to [`start_ns`, `end_ns`).

    Returns:
        Shape (session, 2), each open and close in ns. A lunch break splits a day into two
        sessions. A year that the calendar does not cover has none.
    """
    if calendar == ALWAYS_OPEN:
        return np.array([[start_ns, end_ns]])
    years = range(to_datetime(start_ns - DAY).year, to_datetime(end_ns + DAY).year + 1)
    sessions = np.concatenate([_load_year_sessions(calendar, year) for year in years])
    sessions = np.clip(sessions, start_ns, end_ns)
    return sessions[sessions[:, 0] < sessions[:, 1]]


def is_in_session(
    calendar: str, times_ns: IntArray, span_ns: tuple[int, int] | None = None
) -> BoolArray:
    """Return a mask of the `times_ns` that are in a session of `calendar`.

    If `span_ns` is given as (start, end), times outside it are excluded too.
    """
    start_ns, end_ns = span_ns or (int(times_ns.min()), int(times_ns.max()) + 1)
    check_calendar_coverage(calendar, start_ns, end_ns - 1)
    sessions = get_sessions(calendar, start_ns, end_ns)
    return np.searchsorted(sessions.ravel(), times_ns, "right") % 2 == 1


def check_calendar_coverage(calendar: str, *times_ns: int) -> None:
    """Raise `InputError` unless `calendar` covers the year of each of `times_ns`.

    Some calendars list their holidays explicitly, and therefore end with a given year.
    """
    for year in {to_datetime(time_ns).year for time_ns in times_ns}:
        if calendar != ALWAYS_OPEN and not len(_load_year_sessions(calendar, year)):
            raise InputError(
                f"Calendar {calendar} does not cover {year}. Upgrade exchange_calendars, or set "
                f'data.calendar = "{ALWAYS_OPEN}" to keep all hours.'
            )


def find_next_trading_times(calendar: str, times_ns: IntArray) -> IntArray:
    """Move each of `times_ns` that is outside the sessions of `calendar` to the next open.

    The search ends two weeks after the last time. A time with no open by then is unchanged.
    """
    start_ns, end_ns = int(times_ns.min()), int(times_ns.max()) + 14 * DAY
    opens_ns, closes_ns = get_sessions(calendar, start_ns, end_ns).T
    session_indices = np.searchsorted(closes_ns, times_ns, "right")
    session_opens_ns: IntArray = np.append(opens_ns, 0)[session_indices]
    return np.maximum(times_ns, session_opens_ns)


@cache
def _load_calendar(calendar: str, year: int) -> Any:
    import exchange_calendars

    return exchange_calendars.get_calendar(calendar, start=f"{year}-01-01", end=f"{year}-12-31")


@cache
def _load_year_sessions(calendar: str, year: int) -> IntArray:
    """Return (session, 2) opens and closes in ns, empty if `year` is not covered."""
    try:
        schedule = _load_calendar(calendar, year).schedule
    except ValueError:
        return np.empty((0, 2), np.int64)
    names = ("open", "break_start", "break_end", "close")
    columns = [schedule[name].to_numpy(dtype="datetime64[ns]") for name in names]
    boundaries = np.stack(columns, axis=1)
    return boundaries[~np.isnat(boundaries)].astype(np.int64).reshape(-1, 2)
