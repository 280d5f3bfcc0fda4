"""Three scale-free transforms of one ticker's values, which every model and test reads."""

from dataclasses import dataclass

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.core.coverage import find_complete_rows

# Row indices of `TransformedSeries.transforms`.
TRANSFORMS = WINSORIZED, SIGNED_SQRT, DISCRETIZED = range(3)
# Steps per mean absolute change. Rounding to them removes the last-digit differences that a change
# of unit leaves.
_QUANTIZATION_STEPS = 2.0**16
# If this fraction of the bins equal the median exactly, the median is the value of "no change".
_MIN_ZERO_CHANGE_FRACTION = 0.02
# Even lognormal changes have under three negative values per positive one. With a larger weight,
# the values of the rarer sign would become outliers.
_MAX_BALANCE_RATIO = 4


@dataclass(frozen=True)
class TransformedSeries:
    """One ticker's values under each of the `TRANSFORMS`.

    `WINSORIZED` keeps the magnitude, with outliers clipped. `SIGNED_SQRT` compresses it: the signed
    square root of a real value, or the bit length of a count. `DISCRETIZED` drops it: the sign of a
    real value, or whether a count exceeds its upper quartile (or 0, if most counts are 0).

    Attributes:
        is_count: Whether the values are counts. A series with two distinct values becomes 0 and 1.
        values: (time,), the values as given, with NaN where missing.
        transforms: (transform, time), with 0 where the bin was not observed.
        observed: (time,), true where the value is not missing.
        rows: (time,), true where a bin can be predicted: it and all its lags were observed.
    """

    is_count: bool
    values: FloatArray
    transforms: FloatArray
    observed: BoolArray
    rows: BoolArray

    @classmethod
    def from_values(cls, values: FloatArray, lags: int) -> TransformedSeries:
        """Transform `values` (time,), with NaN where missing, for a model of `lags` past bins."""
        observed = ~np.isnan(values)
        sample = values[observed]
        minimum, maximum = sample.min(), sample.max()
        if np.all((sample == minimum) | (sample == maximum)):
            sample = (sample == maximum).astype(np.float64)
        is_count = is_count_data(sample)
        transformed = _transform_counts(sample) if is_count else _transform_real_values(sample)
        transforms = np.zeros((len(transformed), len(values)))
        for row, transformed_sample in zip(transforms, transformed, strict=True):
            row[observed] = transformed_sample
        return cls(is_count, values, transforms, observed, find_complete_rows(observed, lags))

    def standardize(self, values: FloatArray) -> FloatArray:
        """Return the z-scores of `values` (..., time) over the observed bins, and 0 elsewhere."""
        mask: FloatArray = self.observed.astype(np.float64)
        bin_count = mask.sum()
        means: FloatArray = values @ mask / bin_count
        centred: FloatArray = (values - means[..., None]) * mask
        variances: FloatArray = np.vecdot(centred, centred) / bin_count
        deviations: FloatArray = np.sqrt(variances)[..., None]
        divisors: FloatArray = np.where(deviations, deviations, 1)
        return (centred / divisors).astype(np.float32)


def is_count_data(values: FloatArray) -> bool:
    """Return whether all of `values` (any shape) are non-negative integers or NaN."""
    is_fractional = values > np.floor(values)
    return not np.any((values < 0) | is_fractional)


def _transform_counts(counts: FloatArray) -> list[FloatArray]:
    """Return the winsorized counts, their bit lengths, and an indicator of high counts."""
    median, upper_quartile = np.quantile(counts, [0.5, 0.75], method="lower")
    threshold = upper_quartile if median else 0
    is_high = counts > threshold if threshold < counts.max() else counts == threshold
    _, bit_lengths = np.frexp(counts)
    return [_winsorize(counts), bit_lengths.astype(np.float64), is_high.astype(np.float64)]


def _transform_real_values(values: FloatArray) -> list[FloatArray]:
    """Return the signed powers 1, 1/2 and 0 of `values`, which volatility only rescales.

    A transform that clips or bends at a fixed magnitude would not do. For skewed changes its mean
    follows volatility, and any ticker that shares the volatility would seem to predict it.
    """
    changes: FloatArray = values - np.median(values)
    mean_magnitude = np.abs(changes).mean()
    changes = np.round(changes / mean_magnitude * _QUANTIZATION_STEPS)
    if np.mean(changes == 0) < _MIN_ZERO_CHANGE_FRACTION:
        roots = _compute_signed_sqrt(changes)
        winsorized_mean = np.mean(roots * np.abs(roots))
        changes -= np.round(winsorized_mean)
    winsorized = _winsorize(changes)
    return [
        winsorized / winsorized.std(),
        _balance_signs(_compute_signed_sqrt(changes)),
        _balance_signs(np.sign(changes)),
    ]


def _compute_signed_sqrt(changes: FloatArray) -> FloatArray:
    """Return the winsorized signed square roots of `changes`."""
    roots: FloatArray = np.sqrt(np.abs(changes))
    return _winsorize(np.sign(changes) * roots)


def _balance_signs(values: FloatArray) -> FloatArray:
    """Reweight the negative `values` to cancel the positive ones, at any volatility."""
    positive: FloatArray = np.maximum(values, 0)
    negative: FloatArray = np.maximum(-values, 0)
    ratio = positive.sum() / (negative.sum() or 1.0)
    weight = np.clip(ratio, 1 / _MAX_BALANCE_RATIO, _MAX_BALANCE_RATIO)
    balanced: FloatArray = positive - weight * negative
    return balanced / (balanced.std() or 1.0)


def _winsorize(values: FloatArray) -> FloatArray:
    """Clip at twice the 98th percentile of the non-zero magnitudes, so that no bin dominates.

    Normal values are unchanged up to 4.7 standard deviations.
    """
    magnitudes: FloatArray = np.abs(values[values != 0])
    limit = 2 * np.quantile(magnitudes, 0.98, method="lower")
    return np.clip(values, -limit, limit)
