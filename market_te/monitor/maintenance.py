"""Compaction and retention of a store, during a run."""

import time
from collections.abc import Callable, Iterator

from market_te.core.time import DAY, HOUR
from market_te.monitor.plan import RunPlan
from market_te.store.writer import StoreWriter

_END_OF_TIME_NS = 2**63


class StoreMaintenance:
    """Merges the chunks of finished hours, and deletes expired days.

    Args:
        plan: The run's signals and `monitor.retention`.
        writer: The store's writer.
    """

    def __init__(self, plan: RunPlan, writer: StoreWriter) -> None:
        self._plan = plan
        self._writer = writer
        self._compacted_hour = 0
        self._compaction_steps: Iterator[int] = iter(())
        self._pruned_day = 0

    def compact_next_hour(self, binned_until_ns: int) -> None:
        """Compact at most one signal's hour that ends by `binned_until_ns`, to keep ticks short."""
        if next(self._compaction_steps, None):
            return
        if (hour := binned_until_ns // HOUR) > self._compacted_hour:
            self._compacted_hour = hour
            self._compaction_steps = self._writer.compact_bins(hour * HOUR)

    def compact_all_hours(self, on_progress: Callable[[], object]) -> None:
        """Compact every hour, at the end of the input, and call `on_progress` after each."""
        for _ in self._writer.compact_bins(_END_OF_TIME_NS):
            on_progress()

    def apply_retention(self, window_end_ns: int) -> None:
        """Delete the expired days if `window_end_ns` is the first window end of a new UTC day.

        The bins that the next window needs are never deleted.
        """
        retention_ns = self._plan.config.monitor.retention
        if not retention_ns or window_end_ns // DAY <= self._pruned_day:
            return
        self._pruned_day = window_end_ns // DAY
        signals = self._plan.manifest.signals.values()
        lookback_ns = max(signal.window + signal.lags * signal.bin for signal in signals)
        now_ns = min(window_end_ns, time.time_ns())
        self._writer.prune_days(now_ns - max(retention_ns, lookback_ns))
