"""Resuming a live run from its store, however the previous run stopped."""

import time
from collections import deque
from collections.abc import Iterator, Mapping

from market_te.monitor.stored_signal import StoredSignal
from market_te.monitor.window_queue import WindowQueue
from market_te.preprocessing.timestamp_filter import MAX_CLOCK_SKEW_NS
from market_te.store import Store
from market_te.windows.buffer import SlidingWindowBuffer
from market_te.windows.schedule import WindowSchedule
from market_te.windows.window import Window

# The search shares a thread with ingestion, so each tick gives it only this long.
_SEARCH_SECONDS_PER_TICK = 0.02


class Recovery:
    """Restores each signal's buffer on construction, and then searches for missing windows.

    A window is missing if it was never estimated, failed, is damaged or was evicted from the
    backlog.

    Args:
        store: The run's store.
        buffers: By signal name, the empty buffers to restore. With none, nothing is recovered.
        schedule: The times at which windows are due.
        queue: The run's pending windows. The search runs only while it has no backlog.
        now_ns: The wall time.

    Attributes:
        resume_ns: The time up to which every signal that has stored bins has them, or 0.
        last_window_ends_ns: By signal name, the end of its newest stored result, if it has one.
    """

    def __init__(
        self,
        store: Store,
        buffers: Mapping[str, SlidingWindowBuffer],
        schedule: WindowSchedule,
        queue: WindowQueue,
        now_ns: int,
    ) -> None:
        self._buffers = buffers
        self._schedule = schedule
        self._queue = queue
        self._stored_signals = {
            name: StoredSignal(store, buffer.builder) for name, buffer in buffers.items()
        }
        # Stored bins from the future are ignored: they would make every new event late.
        horizon_ns = now_ns + MAX_CLOCK_SKEW_NS
        self.resume_ns = self._restore_buffers(horizon_ns)
        self.last_window_ends_ns = {
            name: end_ns
            for name in buffers
            if (end_ns := store.find_last_window_end(name, horizon_ns)) is not None
        }
        self._searches = self._start_searches(since_ns=0)

    @property
    def is_finished(self) -> bool:
        """Whether every missing window has been found."""
        return not self._searches and not self._queue.has_evictions

    def iter_missing_windows(self, store: Store) -> Iterator[Window]:
        """Yield windows that `store` lacks, for one tick: newest first, the signals round-robin.

        The caller queues each window before it takes the next, so that the iteration ends as soon
        as there is a backlog.
        """
        deadline = time.monotonic() + _SEARCH_SECONDS_PER_TICK
        while not (self._queue.has_backlog or self.is_finished) and time.monotonic() < deadline:
            if not self._searches:
                self._searches = self._start_searches(self._queue.pop_earliest_evicted_end() or 0)
            name, ends_ns = self._searches.popleft()
            if (end_ns := next(ends_ns, None)) is None:
                continue
            self._searches.append((name, ends_ns))
            record = store.read_record(name, end_ns)
            is_missing = record is None or record.status == "failed"
            if is_missing and (name, end_ns) not in self._queue.running_windows:
                yield self._stored_signals[name].rebuild_window(end_ns)

    def _restore_buffers(self, horizon_ns: int) -> int:
        """Load the last bins before `horizon_ns`, and return the earliest of their ends, or 0."""
        ends_ns = []
        for name, stored_signal in self._stored_signals.items():
            if next_bin := stored_signal.find_next_bin_index(horizon_ns):
                buffer = self._buffers[name]
                buffer.restore_bins(stored_signal.read_bins, next_bin)
                ends_ns.append(next_bin * buffer.builder.signal.bin)
        return min(ends_ns, default=0)

    def _start_searches(self, since_ns: int) -> deque[tuple[str, Iterator[int]]]:
        """Pair each signal's name with its due window ends, from its newest bin to `since_ns`."""
        searches: deque[tuple[str, Iterator[int]]] = deque()
        for name, stored_signal in self._stored_signals.items():
            buffer = self._buffers[name]
            until_ns = buffer.next_bin_index * buffer.builder.signal.bin
            searches.append((name, stored_signal.iter_due_ends(self._schedule, since_ns, until_ns)))
        return searches
