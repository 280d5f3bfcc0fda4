"""Which bins of a window have a complete history. Time is always the last axis."""

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray

# A window is estimated if at least this fraction of it is usable.
MIN_USABLE_FRACTION = 0.5


def find_complete_rows(observed: BoolArray, lags: int) -> BoolArray:
    """Mark the bins of `observed` (..., time) that are true, as are the `lags` bins before them."""
    complete, covered_bins = observed.copy(order="K"), 1
    while covered_bins <= lags:
        step = min(covered_bins, lags + 1 - covered_bins)
        complete[..., step:] &= complete[..., :-step]
        covered_bins += step
    complete[..., :lags] = False
    return complete


def compute_usable_fraction(values: FloatArray, lags: int) -> float:
    """Return the fraction of bins, after the first `lags`, at which some pair can be estimated.

    Args:
        values: (ticker, time), NaN where missing.
        lags: The history that a bin needs, in bins. At least two tickers must have all of it.
    """
    complete = find_complete_rows(~np.isnan(values), lags)
    usable: BoolArray = complete.sum(axis=0, dtype=np.int16) >= 2
    return float(usable.sum() / (values.shape[1] - lags))
