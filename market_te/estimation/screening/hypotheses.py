"""The family of hypotheses that each pair is tested for, and their shares of the error rate."""

from itertools import pairwise

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.screening.lag_features import (
    LINEAR_LAG_FEATURE_INDEX,
    LagTerm,
    build_lag_features,
)

SELECTED_TEST_DTYPE = np.dtype(
    [
        ("lag_feature", "i1"),  # its index in the family
        ("lag", "i2"),  # the first lag of its kernel
        ("sign", "i1"),
        ("log_likelihood_ratio", "f4"),
        ("selection_cost", "f4"),  # the negative log of its weight
    ]
)
type SelectedTests = np.ndarray[tuple[int, ...], np.dtype[np.void]]
# In recorded markets nearly all edges decay from lag 1, and almost none between counts is negative;
# see docs/experiments.md. These fractions cost any other edge a factor of three in p.
_EXPONENTIAL_FRACTION = 0.75
_POSITIVE_FRACTION = 0.9
# The default weights count as this many edges, so that a few edges cannot override them.
_PSEUDO_COUNT = 10
# They keep this fraction for any number of edges, so an atypical edge loses at most a factor of 5.
_MIN_DEFAULT_FRACTION = 0.2


class HypothesisFamily:
    """The hypotheses "this lag feature acts at some lag of this band", for lags 1 to `lags`.

    Weights have the shape (sign, hypothesis), with the positive sign first, and sum to 1.

    Attributes:
        lag_features: Those that are tested.
        bands: Dyadic slices of the lag axis: lags 1, 2, 3–4, 5–8, ...
        lag_feature_index: (hypothesis,), the index of its lag feature.
        lag_count: (hypothesis,), the number of first lags in its band.
        is_exponential: (hypothesis,), whether its kernel is exponential.
        target_transform: (hypothesis,), the transform that it tests.
        zero_counts: (sign, hypothesis), the edge counts before any edge is found.
        uniform_weights: Weights that are equal for all lag features and signs.
    """

    def __init__(self, lags: int) -> None:
        self.lag_features = build_lag_features(lags)
        boundaries = [0, *(1 << power for power in range((lags - 1).bit_length() + 1))]
        self.bands = [slice(start, end) for start, end in pairwise(boundaries)]
        first_lag_counts = np.array(
            [1 if item.is_exponential else lags - item.width + 1 for item in self.lag_features]
        )
        limits = first_lag_counts[:, None]
        clipped_boundaries: IntArray = np.minimum(boundaries, limits)
        lag_counts: IntArray = np.diff(clipped_boundaries)
        self.lag_feature_index, self._band_index = np.nonzero(lag_counts)
        self.lag_count: IntArray = lag_counts[self.lag_feature_index, self._band_index]
        self._is_exponential_feature = np.array([item.is_exponential for item in self.lag_features])
        self.is_exponential: BoolArray = self._is_exponential_feature[self.lag_feature_index]
        self.target_transform = self.get_target_transforms(self.lag_feature_index)
        self.zero_counts: FloatArray = np.zeros((2, len(self)))
        self.uniform_weights = self.compute_weights(self.zero_counts, 0)

    def __len__(self) -> int:
        return len(self.lag_feature_index)

    @property
    def linear_weights_by_lag(self) -> FloatArray:
        """(lag,), the part of `uniform_weights` that the linear lag feature has at each lag."""
        is_linear = self.lag_feature_index == LINEAR_LAG_FEATURE_INDEX
        weight_per_lag: FloatArray = self.uniform_weights.sum(axis=0) / self.lag_count
        return np.repeat(weight_per_lag[is_linear], self.lag_count[is_linear])

    def get_target_transforms(self, indices: IntArray) -> IntArray:
        """Return the target transform of the lag feature at each of `indices`."""
        return np.array([item.target_transform for item in self.lag_features])[indices]

    def get_terms(self, tests: SelectedTests) -> list[LagTerm]:
        """Return the lag term of each of `tests`, a one-dimensional array."""
        return [LagTerm(self.lag_features[index], lag) for index, lag, *_ in tests.tolist()]

    def compute_weights(self, edge_counts: FloatArray, market_fraction: float) -> FloatArray:
        """Return weights (..., sign, hypothesis): the defaults, updated by observed edges.

        A weight is that of its lag feature and sign times that of its band, so a few edges suffice
        to estimate all of them.

        Args:
            edge_counts: (..., sign, hypothesis), the expected number of edges of each kind.
            market_fraction: The fraction of the default weights that is distributed as in recorded
                markets. The rest is uniform.
        """
        feature_indicator: FloatArray = np.eye(len(self.lag_features))[self.lag_feature_index]
        band_indicator: FloatArray = np.eye(len(self.bands))[self._band_index]
        feature_defaults = self._compute_feature_defaults(market_fraction)
        by_feature = _blend_with_counts(feature_defaults, edge_counts @ feature_indicator)
        band_defaults = np.full((1, len(self.bands)), 1 / len(self.bands))
        rectangular_counts: FloatArray = edge_counts * ~self.is_exponential
        band_counts: FloatArray = rectangular_counts.sum(axis=-2, keepdims=True) @ band_indicator
        band_weights = _blend_with_counts(band_defaults, band_counts)[..., self._band_index]
        band_totals: FloatArray = (band_weights @ feature_indicator)[..., self.lag_feature_index]
        weights: FloatArray = by_feature[..., self.lag_feature_index] * band_weights / band_totals
        return np.ascontiguousarray(weights)  # as after pickling, so sums round alike on a worker

    def _compute_feature_defaults(self, market_fraction: float) -> FloatArray:
        """Return the default weights (sign, lag feature)."""
        is_exponential: BoolArray = self._is_exponential_feature
        exponential_weight = _EXPONENTIAL_FRACTION / is_exponential.sum()
        rectangular_weight = (1 - _EXPONENTIAL_FRACTION) / (~is_exponential).sum()
        by_feature: FloatArray = np.where(is_exponential, exponential_weight, rectangular_weight)
        exponential_signs = [[_POSITIVE_FRACTION], [1 - _POSITIVE_FRACTION]]
        by_sign: FloatArray = np.where(is_exponential, exponential_signs, 0.5)
        return market_fraction * by_sign * by_feature + (1 - market_fraction) / by_sign.size


def _blend_with_counts(default: FloatArray, counts: FloatArray) -> FloatArray:
    """Return a Dirichlet posterior mean in which `default` keeps a minimum fraction."""
    total: FloatArray = counts.sum(axis=(-2, -1), keepdims=True)
    data_fraction: FloatArray = total / (total + _PSEUDO_COUNT)
    fraction: FloatArray = np.minimum(data_fraction, 1 - _MIN_DEFAULT_FRACTION)
    denominator: FloatArray = np.where(total > 0, total, 1)
    from_counts: FloatArray = fraction * counts / denominator
    return (1 - fraction) * default + from_counts
