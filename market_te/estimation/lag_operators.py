"""Lags, moving sums and delay embeddings. Time is the last axis, and is 0 before its start."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from market_te.core.array_types import FloatArray


def compute_lagged_sum(values: FloatArray, lag: int, width: int = 1) -> FloatArray:
    """Return, at each bin, the sum of `values` (..., time) over `width` lags from `lag` on."""
    return _sum_lag_ranges(values, [(lag, width)])[..., 0, :]


def stack_lags(values: FloatArray, lags: Iterable[int]) -> FloatArray:
    """Return (..., lag, time): `values` (..., time) delayed by each of `lags`, in bins."""
    return _sum_lag_ranges(values, [(lag, 1) for lag in lags])


def compute_exponential_sum(values: FloatArray, width: int, decay: float) -> FloatArray:
    """Return the exponentially weighted moving sum, from lag 0 on.

    Args:
        values: (..., time).
        width: The number of bins in each sum.
        decay: The weight of each lag relative to the one before it.
    """
    if width == 1:
        return values
    half_width = width // 2
    total = compute_exponential_sum(values, half_width, decay).copy()
    total[..., half_width:] += decay**half_width * total[..., :-half_width]
    if width % 2:
        total[..., width - 1 :] += decay ** (width - 1) * values[..., : 1 - width]
    return total


def partition_lags(lags: int) -> list[tuple[int, int]]:
    """Split lags 1 to `lags` into (first lag, width) ranges: four of width 1, then doubling."""
    lag_ranges, lag, width = [], 1, 1
    while lag <= lags:
        width = 1 if lag <= 4 else 2 * width
        lag_ranges.append((lag, min(width, lags - lag + 1)))
        lag += width
    return lag_ranges


def compute_multiscale_sums(values: FloatArray, lags: int) -> FloatArray:
    """Return (..., range, time): `values` (..., time) summed over each of `partition_lags(lags)`.

    As in a heterogeneous autoregression (HAR), a few regressors cover all lags, most finely the
    recent ones.
    """
    return _sum_lag_ranges(values, partition_lags(lags))


def embed_recent_values(values: FloatArray, count: int) -> FloatArray:
    """Return a view (time, ..., lag) of `values` (..., time) at lags 0 to `count` − 1."""
    padding = np.zeros((*values.shape[:-1], count - 1), values.dtype)
    padded = np.concatenate([padding, values], -1)
    windows = sliding_window_view(padded, count, axis=-1)
    return np.moveaxis(windows[..., ::-1], -2, 0)


def embed_past_values(values: FloatArray, lags: int) -> FloatArray:
    """Return a view (time, ..., lag) of `values` (..., time) at lags 1 to `lags`."""
    return embed_recent_values(compute_lagged_sum(values, 1), lags)


def _sum_lag_ranges(values: FloatArray, lag_ranges: list[tuple[int, int]]) -> FloatArray:
    """Return (..., range, time): the sum over each (first lag, width) range."""
    bin_count = values.shape[-1]
    needs_cumulative_sum = any(width > 1 for _, width in lag_ranges)
    cumulative = np.cumsum(values, axis=-1) if needs_cumulative_sum else values
    sums = np.empty((*values.shape[:-1], len(lag_ranges), bin_count), values.dtype)
    for index, (lag, width) in enumerate(lag_ranges):
        output = sums[..., index, :]
        output[..., :lag] = 0
        output[..., lag:] = (values if width == 1 else cumulative)[..., : max(bin_count - lag, 0)]
        if width > 1:
            output[..., lag + width :] -= cumulative[..., : max(bin_count - lag - width, 0)]
    return sums
