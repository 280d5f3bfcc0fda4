"""Time series of statistics of stored windows, which are immutable and therefore cached."""

import time
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from math import inf, nan
from typing import NamedTuple

import polars as pl

from market_te.analysis.flows import compute_mean_inflow
from market_te.analysis.rank_consistency import Consistency, Ranking, consistency
from market_te.core.errors import InputError
from market_te.core.time import to_datetime
from market_te.estimation.fields import DIRECT_PREFIX
from market_te.estimation.result import Influence
from market_te.store import Store

# The caches hold this many pairs, which are 40 windows of 64 tickers, within the limits below.
_CACHED_PAIR_COUNT = 40 * 64**2
_MIN_CACHED_RESULTS, _MIN_CACHED_SUMMARIES, _MAX_CACHED_WINDOWS = 4, 24, 256
# A summary has only one 32-bit rank per pair, so this many fit in the memory of one result.
_SUMMARIES_PER_RESULT = 25
_SCORE_COLUMNS = ["row", "column", "chance", "previous", "connectedness"]
# The stored columns of a pair's series, and the suffix of each in the table.
_PAIR_COLUMN_SUFFIXES = {"te": "", "standard_error": "_error", "q_value": "_q_value"}


class _WindowSummary(NamedTuple):
    """The part of a window that its scores need."""

    ranking: Ranking
    connectedness: float


class WindowHistory:
    """Builds time series over a store's windows, for charts.

    Each table has a `time` column in the exchange's zone, and a row of NaN that breaks a plotted
    line at each gap or damaged window.

    Args:
        store: The store to read.
        direct: Whether results and scores are those of the direct graph.
        timeout_seconds: The time limit for one table. When it expires, the table has only the
            latest windows, and the next call extends it.

    Attributes:
        read_influence: Returns the cached result for a signal's name and a window's end in ns.
    """

    def __init__(self, store: Store, direct: bool = False, timeout_seconds: float = inf) -> None:
        self.store, self.manifest = store, store.manifest
        self._direct, self._timeout_seconds = direct, timeout_seconds
        window_count = _CACHED_PAIR_COUNT // max(len(self.manifest.tickers), 1) ** 2
        result_count = max(window_count, _MIN_CACHED_RESULTS)
        summary_count = max(_SUMMARIES_PER_RESULT * window_count, _MIN_CACHED_SUMMARIES)
        cache_results = lru_cache(min(result_count, _MAX_CACHED_WINDOWS))
        cache_summaries = lru_cache(min(summary_count, _MAX_CACHED_WINDOWS))
        self.read_influence = cache_results(self._read_graph)
        self._get_summary = cache_summaries(self._read_summary)
        self._get_scores = lru_cache(20_000)(self._compute_scores)
        self._get_pair_values = lru_cache(2000)(self._read_pair_values)

    def to_local_time(self, time_ns: int) -> datetime:
        """Convert `time_ns` to a naive datetime in the exchange's zone."""
        return to_datetime(time_ns, self.manifest.timezone).replace(tzinfo=None)

    def build_score_series(self, signal: str, ends: list[int]) -> pl.DataFrame:
        """Tabulate the consistency and `connectedness` of the windows of `signal` at `ends` (ns).

        `row` and `column` are the consistency with the last window that shares no bins, `previous`
        is their mean for the window one step earlier, and `chance` is that of a random ranking.
        """
        stored_ends = self.store.list_window_ends(signal)

        def build_row(end_ns: int) -> tuple[float, ...]:
            disjoint_end, previous_end = (
                self.store.find_previous_window_end(signal, end_ns, allow_overlap, stored_ends)
                for allow_overlap in (False, True)
            )
            return self._get_scores(signal, end_ns, disjoint_end, previous_end)

        return self._build_series(signal, ends, build_row, _SCORE_COLUMNS)

    def build_pair_series(
        self, signal: str, ends: list[int], source: str, target: str
    ) -> pl.DataFrame:
        """Tabulate one pair's TE in both directions, each with its `_error` and its `_q_value`.

        Args:
            signal: The signal's name.
            ends: The windows' ends, in ns and in ascending order.
            source: The source of the columns `forward*`, and the target of the columns `back*`.
            target: The other ticker.
        """
        columns = [
            direction + suffix
            for direction in ("forward", "back")
            for suffix in _PAIR_COLUMN_SUFFIXES.values()
        ]
        return self._build_series(
            signal, ends, lambda end: self._get_pair_values(signal, end, source, target), columns
        )

    def list_alert_labels(self, signal: str, ends: list[int]) -> list[tuple[datetime, str]]:
        """List the local time and text of the alerts that fired within the range of `ends` (ns).

        They are the alerts of `signal`, and those of the monitor's health.
        """
        return [
            (self.to_local_time(alert.fired_at), f"{alert.rule}: {alert.message}")
            for alert in self.store.read_alert_records(ends[0], ends[-1])
            if alert.signal in (None, signal)
        ]

    def _build_series(
        self,
        signal: str,
        ends: list[int],
        build_row: Callable[[int], tuple[float, ...]],
        columns: list[str],
    ) -> pl.DataFrame:
        """Build a row per window, latest first, until the timeout expires."""
        settings, missing_row = self.manifest.signals[signal], [nan] * len(columns)
        rows: list[tuple[object, ...]] = []
        deadline = time.monotonic() + self._timeout_seconds
        for end_ns, previous_end in zip(ends[::-1], [*ends[-2::-1], ends[0]], strict=True):
            try:
                rows.append((self.to_local_time(end_ns), *build_row(end_ns)))
            except InputError:  # a damaged window
                rows.append((self.to_local_time(end_ns), *missing_row))
            if time.monotonic() > deadline:
                break
            if end_ns - previous_end > settings.step and not settings.at:
                rows.append((self.to_local_time(end_ns - settings.step), *missing_row))
        return pl.DataFrame(rows[::-1], ["time", *columns], orient="row")

    def _read_graph(self, signal: str, end_ns: int) -> Influence:
        result = self.store.influence(signal, end_ns)
        return result.direct if self._direct else result

    def _read_summary(self, signal: str, end_ns: int) -> _WindowSummary:
        file = self.store.open_window_file(signal, end_ns)
        prefix = DIRECT_PREFIX if self._direct else ""
        te, p_value, q_value = file.read_matrices(
            *(prefix + name for name in ("te", "p_value", "q_value"))
        )
        return _WindowSummary(
            Ranking.from_matrices(file.tickers, te, p_value),
            compute_mean_inflow(te, q_value, len(file.record.left_out)),
        )

    def _compute_scores(
        self, signal: str, end_ns: int, disjoint_end: int | None, previous_end: int | None
    ) -> tuple[float, ...]:
        """Compute one window's values of `_SCORE_COLUMNS`."""
        ranking, connectedness = self._get_summary(signal, end_ns)

        def score_against(earlier_end: int | None) -> Consistency | None:
            if not earlier_end:
                return None
            earlier = self._get_summary(signal, earlier_end).ranking
            return consistency(earlier.reindex(ranking.tickers), ranking)

        disjoint, previous = score_against(disjoint_end), score_against(previous_end)
        row, column = (disjoint.row, disjoint.column) if disjoint else (nan, nan)
        chance = next((scores.chance for scores in (disjoint, previous) if scores), nan)
        previous_mean = (previous.row + previous.column) / 2 if previous else nan
        return row, column, chance, previous_mean, connectedness

    def _read_pair_values(
        self, signal: str, end_ns: int, source: str, target: str
    ) -> tuple[float, ...]:
        """Read one window's values of a pair, and then those of its reverse."""
        is_in_pair = pl.all_horizontal(pl.col("source", "target").is_in([source, target]))
        edges = self.store.open_window_file(signal, end_ns).edges.filter(is_in_pair)
        values = pl.col(*_PAIR_COLUMN_SUFFIXES).fill_null(nan)
        rows = edges.select("source", "target", values).collect().rows()
        by_pair, missing = {row[:2]: row[2:] for row in rows}, (nan,) * len(_PAIR_COLUMN_SUFFIXES)
        return *by_pair.get((source, target), missing), *by_pair.get((target, source), missing)
