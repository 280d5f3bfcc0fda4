"""When a signal's windows end: at every step, or at named times, within the trading sessions."""

from dataclasses import dataclass
from datetime import datetime

from market_te.config.session_times import SessionTime, parse_session_time
from market_te.config.signals import Signal
from market_te.core.calendars import ALWAYS_OPEN, get_sessions
from market_te.core.time import DAY, to_datetime, to_nanoseconds
from market_te.windows.rules import list_step_ends

# How far ahead to look for the next session.
_MAX_CLOSURE_NS = 14 * DAY


@dataclass(frozen=True)
class WindowSchedule:
    """The sessions and window ends of one market. All times are in ns since the epoch.

    Attributes:
        calendar: The name of an exchange calendar, or `ALWAYS_OPEN`. Then each UTC day is a
            session, which has no open or close.
        timezone: The time zone of clock times such as "10:30".
    """

    calendar: str
    timezone: str

    def list_sessions(self, start_ns: int, end_ns: int) -> list[tuple[int, int]]:
        """Return the open and close of each session that overlaps [`start_ns`, `end_ns`]."""
        if self.calendar == ALWAYS_OPEN:
            return [(day, day + DAY) for day in range(start_ns // DAY * DAY, end_ns + 1, DAY)]
        # The margin keeps the first and the last session from being clipped.
        sessions = get_sessions(self.calendar, start_ns - 2 * DAY, end_ns + 2 * DAY).tolist()
        return [
            (open_ns, close_ns)
            for open_ns, close_ns in sessions
            if open_ns <= end_ns and start_ns < close_ns
        ]

    def get_session_open(self, time_ns: int) -> int | None:
        """Return the open of the session at `time_ns`. None if closed, or if always open."""
        return self._find_session(time_ns)[0]

    def get_session_close(self, time_ns: int) -> int | None:
        """Return the close of the session at `time_ns`. None if closed, or if always open."""
        return self._find_session(time_ns)[1]

    def find_next_open(self, time_ns: int) -> int | None:
        """Return the first open after `time_ns`, or None if there is none within two weeks."""
        sessions = self.list_sessions(time_ns, time_ns + _MAX_CLOSURE_NS)
        return next((open_ns for open_ns, _ in sessions if open_ns > time_ns), None)

    def list_window_ends(self, signal: Signal, after_ns: int, until_ns: int) -> list[int]:
        """Return the ends of the windows of `signal` in (`after_ns`, `until_ns`], in order."""
        if signal.spans_days:
            return list(list_step_ends(signal.step, after_ns, until_ns))
        ends: set[int] = set()
        for open_ns, close_ns in self.list_sessions(after_ns, until_ns):
            lower_ns, upper_ns = max(open_ns, after_ns), min(close_ns, until_ns)
            if not signal.at:
                ends.update(list_step_ends(signal.step, lower_ns, upper_ns))
            for text in signal.at:
                times = self._resolve_session_time(parse_session_time(text), open_ns, close_ns)
                aligned_times = (time_ns - time_ns % signal.chunk_ns for time_ns in times)
                ends.update(end_ns for end_ns in aligned_times if lower_ns < end_ns <= upper_ns)
        return sorted(ends)

    def find_next_window_end(self, signal: Signal, after_ns: int) -> int | None:
        """Return the first window end of `signal` after `after_ns`, or None within two weeks."""
        if signal.spans_days:
            return self.list_window_ends(signal, after_ns, after_ns + signal.step)[0]
        for horizon_ns in (signal.step, _MAX_CLOSURE_NS):
            for open_ns, close_ns in self.list_sessions(after_ns, after_ns + horizon_ns):
                start_ns = max(open_ns, after_ns)
                until_ns = close_ns if signal.at else min(close_ns, start_ns + signal.step)
                if ends := self.list_window_ends(signal, start_ns, until_ns):
                    return ends[0]
        return None

    def _find_session(self, time_ns: int) -> tuple[int | None, int | None]:
        sessions = [] if self.calendar == ALWAYS_OPEN else self.list_sessions(time_ns, time_ns)
        return sessions[0] if sessions else (None, None)

    def _resolve_session_time(
        self, session_time: SessionTime, open_ns: int, close_ns: int
    ) -> list[int]:
        """Return the candidate times for `session_time`. Some may be outside the session."""
        anchor, offset_ns = session_time
        if anchor == "every":
            return list(range(open_ns + offset_ns, close_ns + 1, offset_ns))
        if anchor == "clock":
            clock_time = to_datetime(offset_ns).time()
            days = (to_datetime(time_ns, self.timezone) for time_ns in (open_ns, close_ns))
            return [to_nanoseconds(datetime.combine(day, clock_time, day.tzinfo)) for day in days]
        return [open_ns + offset_ns if anchor == "open" else close_ns - offset_ns]
