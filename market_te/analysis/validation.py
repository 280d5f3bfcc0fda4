"""Walk-forward validation of stored edges: do they forecast, and would a trade cover the spread?

Each edge's forecast is fitted on its window, and scored only on data after that was published.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched

import numpy as np
import polars as pl

from market_te.analysis.forecast import HORIZONS
from market_te.analysis.window_selection import drop_backfilled_windows, select_direct_windows
from market_te.analysis.window_validation import (
    TRADE_KEYS,
    TRADE_SCHEMA,
    TRADE_SUMS,
    WindowScores,
    score_window,
)
from market_te.core.array_types import FloatArray, IntArray
from market_te.core.cpu import get_default_worker_count
from market_te.core.time import MILLISECOND
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL
from market_te.execution.selection import select_executor
from market_te.store import Store
from market_te.store.schema import WindowRecord

# Iterates over the windows, and may report how many have been taken.
type ProgressTracker = Callable[[list[WindowRecord]], Iterable[WindowRecord]]

# A verdict needs this many windows, and a mean of this many standard errors.
_MIN_WINDOW_COUNT = 5
_MIN_Z_SCORE = 3
_WINDOWS_PER_BATCH = 32
_MAX_BUFFERED_ROWS = 2_000_000
_TRADE_MEANS = (
    (pl.col("profit_sum") / pl.col("windows")).alias("earned"),
    (pl.col("half_spread_sum") / pl.col("quoted_windows")).fill_nan(None).alias("half_spread"),
)


@dataclass(frozen=True)
class Validation:
    """The out-of-sample performance of one signal's edges.

    For a signal of price changes, `earned` is the mean profit per trade and `half_spread` is the
    target's, both in units of price.

    Attributes:
        skill: A row per `horizon_ms`. `edges` is the fraction of a target's forecast error variance
            that a significant source removes, `random` is that of random pairs, and `error` is the
            standard error of their difference over the `windows`. `forecasts` says whether `edges`
            significantly exceeds 0, and `skill` whether it exceeds `random` too. It ends with
            `earned` and `half_spread`.
        pairs: A row per edge, at its best `horizon_ms`: its `windows`, `earned` with its standard
            `error`, `half_spread`, and whether it `pays`.
    """

    skill: pl.DataFrame
    pairs: pl.DataFrame


def validate_edges(
    store: Store,
    signal: str,
    progress: ProgressTracker = iter,
    direct: bool = False,
    latency_ns: int = 0,
) -> Validation:
    """Validate the significant edges of all of a signal's stored windows.

    Args:
        store: The store to read.
        signal: The signal's name.
        progress: Wraps the list of windows, as a progress bar does.
        direct: Whether to validate the direct edges in place of the pairwise ones.
        latency_ns: The delay from the end of a bin to a trade on it.
    """
    records = drop_backfilled_windows(store.read_finished_records(signal))
    if direct:
        records = select_direct_windows(records)
    variance_reductions, trades = [], pl.DataFrame(schema=TRADE_SCHEMA)
    for scores in _iter_window_scores(store, records, progress, direct, latency_ns):
        variance_reductions.append(scores.variance_reduction)
        trades = trades.vstack(scores.trades)
        if len(trades) > _MAX_BUFFERED_ROWS:
            trades = _sum_trades(trades)
    horizons_ms = np.array(HORIZONS) * store.manifest.signals[signal].bin // MILLISECOND
    horizon_ms = pl.lit(pl.Series(horizons_ms)).gather("horizon")
    totals = _sum_trades(trades).with_columns(horizon_ms=horizon_ms)
    horizon_totals = totals.group_by("horizon_ms").agg(pl.sum(*TRADE_SUMS))
    skill = _build_skill_table(variance_reductions, horizons_ms).join(
        horizon_totals.select("horizon_ms", *_TRADE_MEANS),
        "horizon_ms",
        "left",
        maintain_order="left",
    )
    return Validation(skill, _build_pair_table(totals))


def _iter_window_scores(
    store: Store,
    records: list[WindowRecord],
    progress: ProgressTracker,
    direct: bool,
    latency_ns: int,
) -> Iterator[WindowScores]:
    """Score the windows in batches, on several processes if there is more than one batch."""
    task = partial(score_window, store, direct=direct, latency_ns=latency_ns)
    worker_count = get_default_worker_count() if len(records) > _WINDOWS_PER_BATCH else 1
    for batch in batched(progress(records), _WINDOWS_PER_BATCH, strict=False):
        with select_executor(worker_count, preload_module=score_window.__module__) as executor:
            results = executor.map(task, batch)
        yield from filter(None, results)


def _sum_trades(trades: pl.DataFrame) -> pl.DataFrame:
    return trades.group_by(*TRADE_KEYS, maintain_order=True).agg(pl.sum(*TRADE_SUMS))


def _build_skill_table(
    variance_reductions: list[FloatArray], horizons_ms: IntArray
) -> pl.DataFrame:
    """Test the windows' (edges or control, horizon) scores against 0 and against the control."""
    window_count = len(variance_reductions)
    edge_mean = control_mean = edge_error = excess_error = np.full(len(HORIZONS), np.nan)
    if window_count:
        edge_mean, control_mean = np.mean(variance_reductions, axis=0)
    if window_count > 1:
        samples = [(edges, edges - control) for edges, control in variance_reductions]
        edge_error, excess_error = np.std(samples, axis=0, ddof=1) / window_count**0.5
    beats_zero = (edge_mean > _MIN_Z_SCORE * edge_error) & (window_count >= _MIN_WINDOW_COUNT)
    beats_control = edge_mean - control_mean > _MIN_Z_SCORE * excess_error
    columns = {
        "horizon_ms": horizons_ms,
        "edges": edge_mean,
        "random": control_mean,
        "error": excess_error,
        "skill": beats_zero & beats_control,
        "windows": window_count,
        "forecasts": beats_zero,
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _build_pair_table(totals: pl.DataFrame) -> pl.DataFrame:
    """Test each edge's profit against its half spread, and list those closest to paying first."""
    from scipy import special

    windows, earned, half_spread = pl.col("windows"), pl.col("earned"), pl.col("half_spread")
    variance = (pl.col("squared_profit_sum") / windows - earned**2).clip(0)
    standard_error = (variance / (windows - 1)).sqrt()
    totals = totals.filter(windows >= _MIN_WINDOW_COUNT)
    # The best of thousands looks good by chance, so each t-test has Bonferroni's correction.
    corrected_level = SIGNIFICANCE_LEVEL / max(len(totals), 1)
    critical_t = -special.stdtrit(totals["windows"].to_numpy() - 1, corrected_level)
    lower_bound = earned - pl.col("critical_t") * pl.col("error")
    return (
        totals.with_columns(*_TRADE_MEANS, critical_t=critical_t)
        .with_columns(windows.cast(pl.Int64), error=standard_error)
        .with_columns(pays=lower_bound > half_spread)
        .sort(lower_bound / half_spread, lower_bound, descending=True, nulls_last=True)
        .unique(["source", "target"], keep="first", maintain_order=True)
        .select(
            "source", "target", "windows", "horizon_ms", "earned", "error", "half_spread", "pays"
        )
    )
