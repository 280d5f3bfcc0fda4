"""Detection of the tickers that cannot be estimated, with a reason for each."""

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.core.errors import InputError
from market_te.estimation.inputs.table import SeriesTable

# Reasons are stored with each window, so their text is part of the store's format.
NO_DATA_REASON = "missing: it has no data"
_PRICE_LEVEL_REASON = "a price level, it seems: pass its changes"
_MIN_ACTIVE_BINS = 5


def find_ineligible_tickers(
    table: SeriesTable, complete_rows: BoolArray, min_row_count: float
) -> dict[str, str]:
    """Find the tickers that are missing, too short, constant, inactive or price levels.

    Args:
        table: The series to check.
        complete_rows: (ticker, time), true where a bin and all its lags were observed.
        min_row_count: The number of complete rows that a ticker needs.

    Returns:
        The reason for each ineligible ticker, by its name.

    Raises:
        InputError: If at least half of the otherwise eligible tickers look like price levels.
    """
    reasons = {}
    for index, ticker in enumerate(table.tickers):
        reason = find_exclusion_reason(table.values[index], complete_rows[index], min_row_count)
        if reason:
            reasons[ticker] = reason
    level_tickers = [ticker for ticker, reason in reasons.items() if reason == _PRICE_LEVEL_REASON]
    eligible_count = len(table.tickers) - len(reasons)
    if level_tickers and len(level_tickers) >= eligible_count:
        raise InputError(
            f"Columns such as {level_tickers[0]!r} look like price levels, which give spurious "
            "edges. Pass their changes: frame.diff(), or np.diff(values, axis=0)."
        )
    return reasons


def find_exclusion_reason(values: FloatArray, rows: BoolArray, min_row_count: float) -> str | None:
    """Return the reason why one ticker's `values` cannot be estimated on `rows`, if any."""
    if np.isnan(values).all():
        return NO_DATA_REASON
    sample = values[rows]
    if len(sample) < min_row_count:
        return f"gappy: {len(sample)} bins have a complete past, of {min_row_count:.0f} needed"
    active_count = np.count_nonzero(sample != np.median(sample))
    if active_count == 0:
        return "constant: its value never changes"
    if active_count < _MIN_ACTIVE_BINS:
        return f"idle: active in {active_count} bins, of {_MIN_ACTIVE_BINS} needed"
    return _PRICE_LEVEL_REASON if _is_near_unit_root(sample) else None


def _is_near_unit_root(values: FloatArray) -> bool:
    """Test by the von Neumann ratio for a random walk, or for a price level with added noise."""
    minimum, maximum = values.min(), values.max()
    if np.all((values == minimum) | (values == maximum)):
        return False
    if -1 <= minimum < -0.5 and 0.5 < maximum <= 1:  # a bounded ratio, such as an imbalance
        return False
    squared_changes = np.square(np.diff(values))
    von_neumann_ratio = squared_changes.mean() / values.var()
    # The ratio is 2 (1 − autocorrelation). Times the length, a random walk's is about 6 and seldom
    # above 40. A price varies by a few percent in a window, and may have noise of a tenth of that.
    is_random_walk = von_neumann_ratio < min(40 / len(values), 0.08)
    is_far_from_zero = minimum > 0 and values.std() < 0.05 * values.mean()
    return bool(is_random_walk or (is_far_from_zero and von_neumann_ratio < 0.2))
