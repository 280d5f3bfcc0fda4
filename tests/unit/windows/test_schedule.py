"""The times at which windows end."""

import pytest

from market_te.config.signals import Signal
from market_te.core.time import DAY, to_datetime, to_nanoseconds
from market_te.windows.schedule import WindowSchedule

NYSE = WindowSchedule("XNYS", "America/New_York")


def make_signal(**settings):
    """Return the signal `mid` with `settings`."""
    return Signal.model_validate({"measure": "mid"} | settings)


def list_end_times(day, schedule=NYSE, **settings):
    """Return the UTC clock times at which the windows of `day` end."""
    start_ns = to_nanoseconds(day)
    ends_ns = schedule.list_window_ends(make_signal(**settings), start_ns, start_ns + DAY)
    return [f"{to_datetime(end_ns):%H:%M}" for end_ns in ends_ns]


def test_step_ends_are_limited_to_sessions():
    assert list_end_times("2024-03-08", step="2h") == ["16:00", "18:00", "20:00"]
    assert list_end_times("2024-03-09", step="2h") == []
    assert list_end_times("2024-07-04", step="2h") == []
    assert len(list_end_times("2024-03-09", WindowSchedule("24/7", "UTC"), step="2h")) == 12


def test_session_times_follow_daylight_saving_and_early_closes():
    at = ["open+45m", "15:00", "close-10m", "close"]
    assert list_end_times("2024-03-08", at=at) == ["15:15", "20:00", "20:50", "21:00"]
    assert list_end_times("2024-03-11", at=at) == ["14:15", "19:00", "19:50", "20:00"]
    assert list_end_times("2024-07-03", at=at) == ["14:15", "16:50", "17:00"]
    assert list_end_times("2024-07-03", at=["every 90m", "close"]) == ["15:00", "16:30", "17:00"]


def test_next_window_end_skips_holiday():
    end_ns = NYSE.find_next_window_end(make_signal(), to_nanoseconds("2024-07-03T17:00Z"))
    assert end_ns == to_nanoseconds("2024-07-05T13:35Z")


@pytest.mark.parametrize("text", ["every 10s", "25:00", "open"])
def test_invalid_session_time_is_rejected(text):
    with pytest.raises(ValueError, match="session"):
        make_signal(at=[text])
