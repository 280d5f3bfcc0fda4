"""Limits on the amount of data in a window or a block of events, and on silences."""

from market_te.core.errors import InputError
from market_te.core.time import MINUTE

MAX_TICKERS = 3000
MAX_WINDOW_BINS = 100_000
# Tickers times bins.
MAX_WINDOW_VALUES = 16_000_000
# If no ticker has an event for this long, the interval is missing data and not zeros.
DEFAULT_SILENCE_NS = MINUTE
# Events are read, sorted and binned in blocks of about this many rows, to bound memory use.
BLOCK_ROWS = 200_000


def check_window_size(ticker_count: int, bin_count: int) -> None:
    """Raise `InputError` if `ticker_count`, or its product with `bin_count`, is above its limit."""
    if ticker_count > MAX_TICKERS:
        raise InputError(
            f"The data has {ticker_count:,} tickers, and the limit is {MAX_TICKERS:,}. "
            "Rows must be times and columns tickers."
        )
    if ticker_count * bin_count > MAX_WINDOW_VALUES:
        raise InputError(
            f"{ticker_count:,} tickers by {bin_count:,} bins is above the limit of "
            f"{MAX_WINDOW_VALUES:,} values in a window. Use fewer tickers or a shorter window."
        )


def compute_min_rows(lags: int, period: int | None) -> int:
    """Return the minimum number of predicted bins at which the tests keep their type I error rate.

    Args:
        lags: The number of lags, in bins.
        period: The length of the seasonal cycle in bins, or None if the model has none.
    """
    return max(200, 3 * lags, 20 * (period or 0))
