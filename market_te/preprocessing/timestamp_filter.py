"""Rejection of live events stamped ahead of their feed, which would make all later events late."""

import numpy as np

from market_te.core.array_types import IntArray
from market_te.core.event_counters import EventCounters
from market_te.core.events import RECORD_DTYPE, EventRecords, concatenate_records
from market_te.core.time import MINUTE, SECOND

# The counter key of the rejected events.
FUTURE_TIMESTAMP = "from the future"
# The typical and the worst offset between the local clock and the exchange's.
_TYPICAL_CLOCK_SKEW_NS, MAX_CLOCK_SKEW_NS = 2 * SECOND, MINUTE
# A forward step that exceeds the feed's lateness by more than this is a jump.
_JUMP_MARGIN_NS = 5 * SECOND
# A jump is accepted once 32 events follow it, unless 3 of them revert to the time before it.
_LOOKAHEAD_EVENTS, _MIN_REVERTING_EVENTS = 32, 3
_SCAN_BLOCK_ROWS = 4096


class TimestampOutlierFilter:
    """Passes events through in order, and buffers those after a jump until it is classified.

    The local clock is used only to classify jumps, so setting it back loses no event of a running
    feed.

    Args:
        lateness_ns: How far out of order the feed's events may arrive.
        counters: The run's event counters, to which rejected events are added.
        start_ns: The time from which the first jump is measured.
    """

    def __init__(self, lateness_ns: int, counters: EventCounters, start_ns: int = 0) -> None:
        self._jump_threshold_ns, self._counters = lateness_ns + _JUMP_MARGIN_NS, counters
        self._max_time_ns, self._last_jump_ns = start_ns, MINUTE
        self._pending = np.empty(0, RECORD_DTYPE)

    def filter_events(self, records: EventRecords, now_ns: int, real_time: bool) -> EventRecords:
        """Return the accepted events among the buffered ones and `records`, in arrival order.

        Args:
            records: The next events, in arrival order.
            now_ns: The wall-clock time.
            real_time: Whether the feed runs in real time. If so, a jump to `now_ns` is accepted
                immediately.
        """
        records = concatenate_records(self._pending, records)
        return self._scan_events(records, now_ns, real_time, is_final=False)

    def drain(self, now_ns: int) -> EventRecords:
        """Return the accepted buffered events when the input ends, at wall-clock time `now_ns`.

        An unconfirmed jump is accepted if it is no longer than the previous jump, or a minute.
        """
        return self._scan_events(self._pending, now_ns, real_time=False, is_final=True)

    def discard_events(self) -> None:
        """Drop the buffered events."""
        self._pending = self._pending[:0]

    def _scan_events(
        self, records: EventRecords, now_ns: int, real_time: bool, is_final: bool
    ) -> EventRecords:
        """Classify each jump in turn, and buffer everything from the first undecided one."""
        times_ns, index = records["time"], 0
        is_accepted = np.ones(len(records), np.bool_)
        while index < len(times_ns):
            block = times_ns[index : index + _SCAN_BLOCK_ROWS]
            max_times_ns = np.maximum.accumulate(np.r_[self._max_time_ns, block])
            jumps = np.flatnonzero(block > max_times_ns[:-1] + self._jump_threshold_ns)
            regular_count = int(jumps[0]) if len(jumps) else len(block)
            self._max_time_ns = int(max_times_ns[regular_count])
            index += regular_count
            if not len(jumps):
                continue
            time_ns = int(times_ns[index])
            next_times_ns = times_ns[index + 1 : index + 1 + _LOOKAHEAD_EVENTS]
            is_valid = self._classify_jump(time_ns, next_times_ns, now_ns, real_time, is_final)
            if is_valid is None:
                break
            if is_valid:
                jump_ns = time_ns - self._max_time_ns if self._max_time_ns else 0
                self._last_jump_ns, self._max_time_ns = max(jump_ns, MINUTE), time_ns
            is_accepted[index] = is_valid
            index += 1
        self._pending = records[index:].copy()
        self._counters[FUTURE_TIMESTAMP] += int(np.sum(~is_accepted))
        return records[:index].compress(is_accepted[:index])

    def _classify_jump(
        self, time_ns: int, next_times_ns: IntArray, now_ns: int, real_time: bool, is_final: bool
    ) -> bool | None:
        """Return whether the jump to `time_ns` is valid, or None if more events are needed."""
        if real_time and now_ns - MAX_CLOCK_SKEW_NS < time_ns <= now_ns + _TYPICAL_CLOCK_SKEW_NS:
            return True
        is_before_jump = next_times_ns < time_ns - self._jump_threshold_ns
        is_current = next_times_ns >= self._max_time_ns - self._jump_threshold_ns
        reverting_count = np.count_nonzero(is_before_jump & is_current)
        if time_ns > now_ns + MAX_CLOCK_SKEW_NS or reverting_count >= _MIN_REVERTING_EVENTS:
            return False
        if len(next_times_ns) == _LOOKAHEAD_EVENTS:
            return True
        if not is_final:
            return None
        is_too_long = self._max_time_ns and time_ns - self._max_time_ns > self._last_jump_ns
        return not (reverting_count or is_too_long)
