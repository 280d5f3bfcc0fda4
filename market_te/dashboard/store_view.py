"""The dashboard's cached view of a store. Finished windows are immutable, so caching is safe."""

from bisect import bisect_left, bisect_right
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from market_te.analysis.flows import select_significant_te
from market_te.analysis.history import WindowHistory
from market_te.analysis.summaries.detections import Detection, DetectionQuery, list_detections
from market_te.core.array_types import FloatArray
from market_te.core.errors import InputError
from market_te.core.time import to_datetime, to_nanoseconds
from market_te.dashboard.intraday_estimate import IntradayEstimator
from market_te.store import Store

_MAX_CHART_WINDOWS = 120
# A chart that takes longer to load is sent with only its latest windows, and requested again.
_CHART_TIMEOUT_SECONDS = 0.4
_MAX_TICKERS_FOR_OPTIMAL_ORDERING = 128  # optimal leaf ordering is slow for more
_UNBOUNDED_NS = 2**63


class StoreView(WindowHistory):
    """A store with its caches. Times are in ns since the epoch.

    The view is valid until a writer reopens the store, because a writer may replace its contents.

    Attributes:
        manifest_mtime_ns: The manifest's modification time, which changes on such a reopening.
        get_ticker_order: The cached form of `_compute_ticker_order`.
        intraday_estimator: The background estimator of the "Day so far" panel.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store, timeout_seconds=_CHART_TIMEOUT_SECONDS)
        self.manifest_mtime_ns = store.read_manifest_mtime_ns()
        self.get_ticker_order = lru_cache(16)(self._compute_ticker_order)
        self._get_detections = lru_cache(16)(self._read_detections)
        self.intraday_estimator = IntradayEstimator(store)

    def resolve_signal_name(self, name: str | None) -> str:
        """Return `name` if the store has that signal, and otherwise its first signal's name."""
        if not (signals := self.manifest.signals):
            raise InputError("The store has no signal yet.")
        return name if name in signals else next(iter(signals))

    def find_latest_window_end(self, signal_name: str) -> int | None:
        """Return the end of the latest window of `signal_name`, or None if it has none.

        While a monitor runs, "latest" is by its event time: a replay into a store that already has
        all its windows advances through them again.
        """
        status, window_ends = self.store.read_status(), self.store.list_window_ends(signal_name)
        if not window_ends:
            return None
        event_time_ns = status.event_time if status and status.state == "running" else None
        return window_ends[max(bisect_right(window_ends, event_time_ns or _UNBOUNDED_NS) - 1, 0)]

    def get_day_bounds(self, end_ns: int) -> tuple[int, int]:
        """Return the midnights around `end_ns` in the store's time zone. Midnight ends a day."""
        local_time = to_datetime(end_ns - 1, self.manifest.timezone)
        midnight = local_time.replace(hour=0, minute=0, second=0, microsecond=0)
        return to_nanoseconds(midnight), to_nanoseconds(midnight + timedelta(days=1))

    def group_window_ends_by_day(self, signal_name: str) -> dict[str, list[int]]:
        """Return the window ends of `signal_name` by date. Multi-day windows form one group."""
        window_ends = self.store.list_window_ends(signal_name)
        if self.manifest.signals[signal_name].spans_days:
            return {"All days": window_ends}
        ends_by_day, start_index = {}, 0
        while start_index < len(window_ends):
            day_start_ns, day_end_ns = self.get_day_bounds(window_ends[start_index])
            stop_index = bisect_right(window_ends, day_end_ns)
            date = f"{self.to_local_time(day_start_ns):%Y-%m-%d}"
            ends_by_day[date], start_index = window_ends[start_index:stop_index], stop_index
        return ends_by_day

    def list_chart_window_ends(self, signal_name: str, end_ns: int) -> list[int]:
        """Return the window ends of `signal_name` to chart: those around `end_ns` on its day."""
        days = self.group_window_ends_by_day(signal_name).values()
        day_ends = next(window_ends for window_ends in days if end_ns <= window_ends[-1])
        stop_index = min(bisect_left(day_ends, end_ns) + _MAX_CHART_WINDOWS // 2, len(day_ends))
        return day_ends[max(stop_index - _MAX_CHART_WINDOWS, 0) : stop_index]

    def list_detections(self, query: DetectionQuery) -> list[Detection]:
        """List the shocks and changes that `query` selects."""
        file_count = sum(
            len(self.store.list_detection_times(series, query.since_ns, query.until_ns))
            for series in self.store.list_detection_series(query.signal)
        )
        return self._get_detections(query, file_count)

    def _read_detections(self, query: DetectionQuery, file_count: int) -> list[Detection]:
        """Read the events that `query` selects. `file_count` only keys the cache."""
        return list_detections(self.store, query)

    def _compute_ticker_order(
        self,
        signal_name: str,
        tickers: tuple[str, ...],
        criterion: Literal["cluster", "net"],
        anchor_ns: int,
    ) -> list[int]:
        """Return indices into `tickers`, sorted by `criterion` in the window `anchor_ns`."""
        influence = self.read_influence(signal_name, anchor_ns).reindex_tickers(tickers)
        te = select_significant_te(influence)
        return _argsort_by_net_flow(te) if criterion == "net" else _argsort_by_cluster(te)


class StoreViewProvider:
    """Provides the current `StoreView` of the store directory `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._view: StoreView | None = None

    def get_view(self) -> StoreView:
        """Return the cached view, or a new one if a writer has reopened the store.

        Raises:
            InputError: If there is no readable store at `path`.
        """
        store = Store(self.path)
        if self._view is None or self._view.manifest_mtime_ns != store.read_manifest_mtime_ns():
            self._view = StoreView(store)
        return self._view


def _argsort_by_net_flow(te: FloatArray) -> list[int]:
    """Return ticker indices by descending net flow, from `te` of shape (source, target)."""
    net_inflow = te.sum(axis=0) - te.sum(axis=1)
    return np.argsort(net_inflow, kind="stable").tolist()


def _argsort_by_cluster(te: FloatArray) -> list[int]:
    """Return the leaf order of average-linkage clustering, by cosine distance between tickers."""
    from scipy.cluster import hierarchy  # slow to import, and only this order needs it

    affinity = np.sqrt(te + te.T)
    # A ticker is as close to itself as to its nearest neighbor. The 1e-6 avoids all-zero rows,
    # whose cosine distance is undefined.
    self_affinity = affinity.max(axis=1) + 1e-6
    profiles = affinity + np.diag(self_affinity)
    optimal_ordering = len(te) <= _MAX_TICKERS_FOR_OPTIMAL_ORDERING
    linkage = hierarchy.linkage(profiles, "average", "cosine", optimal_ordering=optimal_ordering)
    return hierarchy.leaves_list(linkage).tolist()
