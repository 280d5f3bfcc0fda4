"""The top-k consistency of stored windows with earlier ones, at gaps that double."""

from bisect import bisect_left
from functools import lru_cache, partial
from itertools import batched

import numpy as np
import polars as pl

from market_te.analysis.rank_consistency import Ranking, compute_consistencies
from market_te.config.signals import Signal
from market_te.core.cpu import get_default_worker_count
from market_te.core.events import TIME_DTYPE
from market_te.execution.selection import select_executor
from market_te.store import Store
from market_te.store.reader import Time

_MAX_CACHED_RANKS = 20_000_000  # 80 MB
_RANKS_PER_BATCH = 100_000  # which fit in the CPU cache
_MIN_RANKS_FOR_PROCESSES = 1_500_000  # which take longer to score than a process takes to start
_GAPS_IN_STEPS = tuple(1 << power for power in range(32))
_SCHEMA = pl.Schema(
    {
        "window_end": TIME_DTYPE,
        "gap": pl.Duration("ns"),
        **dict.fromkeys(("overlap", "row", "column", "chance"), pl.Float64()),
        "k": pl.Int64(),
    }
)


def build_consistency_table(store: Store, signal: str, end: Time | None, k: int) -> pl.DataFrame:
    """Build the table of `Store.consistency`, on several processes if there are many windows.

    Args:
        store: The store to read.
        signal: The signal's name.
        end: The end of the one window to score, or None for all windows.
        k: The number of top-ranked pairs, per source and per target, that count as positives.
    """
    [name] = store.select_signals(signal)
    ends = store.list_window_ends(name) if end is None else [store.parse_time(end)]
    rank_count = len(ends) * len(store.manifest.tickers) ** 2
    worker_count = get_default_worker_count() if rank_count > _MIN_RANKS_FOR_PROCESSES else 1
    # Consecutive windows share most of their earlier windows, so each worker gets one range.
    partitions = [partition.tolist() for partition in np.array_split(ends, worker_count)]
    with select_executor(worker_count, preload_module=__name__) as executor:
        results = executor.map(partial(_compute_rows, store, name, k), partitions)
    return pl.DataFrame([row for rows in results for row in rows], schema=_SCHEMA, orient="row")


def _compute_rows(
    store: Store, signal: str, k: int, later_ends: list[int]
) -> list[tuple[float, ...]]:
    """Compute the table's rows for the windows that end at `later_ends`."""
    settings, stored_ends = store.manifest.signals[signal], store.list_window_ends(signal)
    pair_count = max(len(store.manifest.tickers), 1) ** 2
    batch_size = max(_RANKS_PER_BATCH // pair_count, 1)

    @lru_cache(max(_MAX_CACHED_RANKS // pair_count, 2))
    def read_ranking(end_ns: int) -> Ranking | None:
        if not store.read_finished_record(signal, end_ns):
            return None
        file = store.open_window_file(signal, end_ns)
        return Ranking.from_matrices(file.tickers, *file.read_matrices("te", "p_value"))

    rows: list[tuple[float, ...]] = []
    for later_end in later_ends:
        if not (later := read_ranking(later_end)):
            continue
        earlier_by_gap = [
            (later_end - end_ns, ranking)
            for end_ns in _select_earlier_ends(settings, stored_ends, later_end)
            if (ranking := read_ranking(end_ns))
        ]
        for batch in batched(earlier_by_gap, batch_size, strict=False):
            earlier = [ranking.reindex(later.tickers) for _, ranking in batch]
            scores = compute_consistencies(earlier, later, k)
            for (gap_ns, _), score in zip(batch, scores, strict=True):
                overlap = max(1 - gap_ns / settings.window, 0.0)
                rows.append(
                    (later_end, gap_ns, overlap, score.row, score.column, score.chance, score.k)
                )
    return rows


def _select_earlier_ends(settings: Signal, stored_ends: list[int], later_end: int) -> list[int]:
    """Select the stored windows 1, 2, 4, ... steps earlier, or windows if it has named times."""
    earlier_ends = stored_ends[: bisect_left(stored_ends, later_end)]
    if settings.at:
        return [earlier_ends[-gap] for gap in _GAPS_IN_STEPS if gap <= len(earlier_ends)]
    candidates = (later_end - gap * settings.step for gap in _GAPS_IN_STEPS)
    stored = set(earlier_ends)
    return [end_ns for end_ns in candidates if end_ns in stored]
