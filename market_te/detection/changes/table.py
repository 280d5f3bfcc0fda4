"""The table of changes: one row per change. docs/library.md describes the columns."""

from collections.abc import Iterable

import polars as pl

from market_te.core.events import TIME_DTYPE
from market_te.detection.changes.rows import Change

CHANGE_SCHEMA = pl.Schema(
    {
        "detected_at": TIME_DTYPE,
        "onset": TIME_DTYPE,
        "source": pl.String(),
        "target": pl.String(),
        "lag": pl.Int64(),
        "direction": pl.Int64(),
        "te_before": pl.Float64(),
        "te_after": pl.Float64(),
    }
)


def build_change_table(changes: Iterable[Change], bin_ns: int = 1) -> pl.DataFrame:
    """Return `changes` with `CHANGE_SCHEMA`, for bins of `bin_ns` nanoseconds since the epoch."""
    rows = [
        change._replace(detected_at=change.detected_at * bin_ns, onset=change.onset * bin_ns)
        for change in changes
    ]
    return pl.DataFrame(rows, CHANGE_SCHEMA, orient="row")
