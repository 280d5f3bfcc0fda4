"""The table of shocks: one row per shock and ticker. docs/library.md describes the columns."""

from typing import NamedTuple

import polars as pl

from market_te.core.events import TIME_DTYPE

# How a ticker's price moved: at once, gradually, or while the ticker had no data.
JUMP, DRIFT, GAP = "jump", "drift", "gap"
# The whole move of an origin that went on far beyond the size at which it was first reported.
EXTENSION = "extension"

SHOCK_SCHEMA = pl.Schema(
    {
        "shock_id": pl.Int64(),
        "kind": pl.String(),
        "detected_at": TIME_DTYPE,
        "ticker": pl.String(),
        "onset": TIME_DTYPE,
        "is_origin": pl.Boolean(),
        "delay_seconds": pl.Float64(),
        "move": pl.Float64(),
        "move_bps": pl.Float64(),
        "z_score": pl.Float64(),
        "was_quoted": pl.Boolean(),
    }
)


class ShockRow(NamedTuple):
    """A row of `SHOCK_SCHEMA`, with times in ns since the epoch."""

    shock_id: int
    kind: str
    detected_at: int
    ticker: str
    onset: int
    is_origin: bool
    delay_seconds: float | None
    move: float
    move_bps: float | None
    z_score: float
    was_quoted: bool | None
