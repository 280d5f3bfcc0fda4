"""The times at which large moves are ordinary: an open, and the currency markets' rollover."""

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.core.time import DAY, HOUR, MINUTE, SECOND, to_datetime
from market_te.detection.shocks.baseline import Baseline

# Stocks open at about four times the volatility of the previous afternoon.
_OPEN_FACTOR, _OPEN_DECAY_NS = 4, 15 * MINUTE
# By convention, the value date of currencies changes at 17:00 in New York. Dealers widen their
# spreads from a few minutes before until about a quarter of an hour after.
_ROLLOVER_TIMEZONE, _ROLLOVER_FACTOR = "America/New_York", 4
_ROLLOVER_START_NS, _ROLLOVER_END_NS = 17 * HOUR - 5 * MINUTE, 17 * HOUR + 15 * MINUTE


def compute_open_factors(elapsed_ns: IntArray) -> FloatArray:
    """Return the volatility at `elapsed_ns` after an open, relative to the previous session's."""
    decay: FloatArray = np.exp(-elapsed_ns / _OPEN_DECAY_NS)
    return 1 + (_OPEN_FACTOR - 1) * decay


def find_rollover(times_ns: IntArray) -> BoolArray:
    """Mask the `times_ns` that are near the rollover. They span a few minutes at most."""
    offset = to_datetime(int(times_ns[0]), _ROLLOVER_TIMEZONE).utcoffset()
    assert offset is not None
    local_ns = (times_ns + int(offset.total_seconds()) * SECOND) % DAY
    is_rollover: BoolArray = (local_ns >= _ROLLOVER_START_NS) & (local_ns < _ROLLOVER_END_NS)
    return is_rollover


def compute_rollover_factors(baseline: Baseline) -> FloatArray:
    """Return (ticker,): the size of an ordinary move at the rollover, relative to `baseline`.

    The mid then moves by a fraction of the spread, so a market with tight spreads is unaffected.
    """
    spread_ratios: FloatArray = baseline.spreads / np.sqrt(baseline.variances[0])
    return np.fmin(np.hypot(1, spread_ratios / 2), _ROLLOVER_FACTOR)
