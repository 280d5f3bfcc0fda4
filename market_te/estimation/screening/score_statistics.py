"""From a pair's score tests to its p-value, its best test, and its reported lag and sign."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.screening.harmonic_mean_p_value import (
    compute_harmonic_mean_p_values,
    compute_log_normal_tail,
)
from market_te.estimation.screening.hypotheses import (
    SELECTED_TEST_DTYPE,
    HypothesisFamily,
    SelectedTests,
)
from market_te.estimation.screening.lag_features import LINEAR_LAG_FEATURE_INDEX, MAGNITUDE

# An effect with no direction of its own takes the linear test's sign if that exceeds this z.
_MIN_LINEAR_Z = 3

type _AxisIndex = int | slice | list[int] | IntArray | BoolArray
type PairIndex = _AxisIndex | tuple[_AxisIndex, ...]


@dataclass(frozen=True)
class ScoreStatistics:
    """The strongest test of each hypothesis, for an array of pairs.

    The methods take `weights` of the shape (..., sign, hypothesis).

    Attributes:
        hypotheses: The family that was tested.
        z: (..., pair, hypothesis), the z of largest magnitude in the band: the signed root of a
            likelihood ratio, with at most normal tails under the null hypothesis.
        lag: (..., pair, hypothesis), the lag of that z, in bins.
        effects: (..., pair, 3, exponential kernel): the effect, its standard error, and the effect
            when each bin gets a random sign. Half an effect's square is TE × rows.
    """

    hypotheses: HypothesisFamily
    z: FloatArray
    lag: IntArray
    effects: FloatArray

    @classmethod
    def create_empty(cls, hypotheses: HypothesisFamily, *pair_shape: int) -> ScoreStatistics:
        """Return z = 0 at lag 1 for each of `hypotheses`, for pairs of the shape `pair_shape`."""
        shape = (*pair_shape, len(hypotheses))
        effects = np.zeros((*pair_shape, 3, hypotheses.is_exponential.sum()), np.float32)
        effects[..., 1, :] = 1
        return cls(hypotheses, np.zeros(shape, np.float32), np.ones(shape, np.int16), effects)

    @classmethod
    def concatenate(cls, parts: Sequence[ScoreStatistics]) -> ScoreStatistics:
        """Join `parts` along their first axis."""
        return cls(
            parts[0].hypotheses,
            np.concatenate([part.z for part in parts]),
            np.concatenate([part.lag for part in parts]),
            np.concatenate([part.effects for part in parts]),
        )

    def __sizeof__(self) -> int:
        return self.z.nbytes + self.lag.nbytes + self.effects.nbytes

    def __getitem__(self, pairs: PairIndex) -> ScoreStatistics:
        return ScoreStatistics(self.hypotheses, self.z[pairs], self.lag[pairs], self.effects[pairs])

    def __setitem__(self, pairs: PairIndex, statistics: ScoreStatistics) -> None:
        self.z[pairs], self.lag[pairs] = statistics.z, statistics.lag
        self.effects[pairs] = statistics.effects

    def replace_pairs(self, pairs: PairIndex, statistics: ScoreStatistics) -> ScoreStatistics:
        """Return a copy that has `statistics` at the numpy index `pairs`."""
        result = ScoreStatistics(
            self.hypotheses, self.z.copy(), self.lag.copy(), self.effects.copy()
        )
        result[pairs] = statistics
        return result

    def compute_log_weights(self, weights: FloatArray) -> FloatArray:
        """Return each test's log weight: `weights` at its sign, over its band size (Bonferroni)."""
        log_weights: FloatArray = np.log(weights / self.hypotheses.lag_count).astype(np.float32)
        positive, negative = log_weights[..., :1, :], log_weights[..., 1:, :]
        difference: FloatArray = negative - positive
        return (self.z < 0) * difference + positive

    def compute_p_values(self, weights: FloatArray) -> FloatArray:
        """Return each pair's harmonic mean p-value under `weights`."""
        log_terms: FloatArray = self.compute_log_weights(weights) - compute_log_normal_tail(self.z)
        return compute_harmonic_mean_p_values(log_terms, weights)

    def select_best_tests(
        self, weights: FloatArray, target_transforms: Sequence[int] = ()
    ) -> SelectedTests:
        """Select each pair's test with the largest weighted likelihood ratio.

        Args:
            weights: (..., sign, hypothesis).
            target_transforms: If given, the only transform to consider for each pair.
        """
        log_weights = self.compute_log_weights(weights)
        # Weighted p-values would cost more and give the same ranking.
        score: FloatArray = np.square(self.z) / 2 + log_weights
        if target_transforms:
            score[np.not_equal.outer(target_transforms, self.hypotheses.target_transform)] = -np.inf
        best: IntArray = score.argmax(axis=-1)
        z: FloatArray = _take_hypothesis(self.z, best)
        tests = np.empty(best.shape, SELECTED_TEST_DTYPE)
        tests["lag_feature"] = self.hypotheses.lag_feature_index[best]
        tests["lag"] = _take_hypothesis(self.lag, best)
        tests["sign"] = np.where(z >= 0, 1, -1)
        tests["log_likelihood_ratio"] = np.square(z) / 2
        tests["selection_cost"] = -_take_hypothesis(log_weights, best)
        return tests

    def find_lag_and_sign(self, tests: SelectedTests) -> tuple[IntArray, IntArray]:
        """Return the strongest single lag within each of `tests`, and its sign (0: undirected)."""
        feature_index = self.hypotheses.lag_feature_index
        properties = np.array(
            [
                (
                    item.width,
                    item.is_exponential,
                    item.has_interaction or item.source_feature == MAGNITUDE,
                )
                for item in self.hypotheses.lag_features
            ]
        )
        width, is_exponential, is_undirected = properties.T[:, tests["lag_feature"]]
        first_lag, sign = tests["lag"], tests["sign"]
        is_single_lag: BoolArray = (properties == (1, False, False)).all(axis=1)[feature_index]
        offset: IntArray = self.lag - first_lag[..., None]
        in_kernel: BoolArray = is_single_lag & (offset >= 0)
        in_kernel &= offset < width.astype(np.int16)[..., None]
        aligned_z: FloatArray = self.z * (in_kernel * sign[..., None])
        peak: IntArray = aligned_z.argmax(axis=-1)
        has_peak: BoolArray = _take_hypothesis(aligned_z, peak) > 0
        middle_lag: IntArray = first_lag + (width - 1) // 2
        fallback_lag: IntArray = np.where(is_exponential, first_lag, middle_lag)
        is_linear: BoolArray = feature_index == LINEAR_LAG_FEATURE_INDEX
        linear_z: FloatArray = (self.z * (offset == 0))[..., is_linear].sum(axis=-1)
        is_clear: BoolArray = np.abs(linear_z) > _MIN_LINEAR_Z
        linear_sign: FloatArray = np.sign(linear_z) * is_clear
        lag = np.where(has_peak, _take_hypothesis(self.lag, peak), fallback_lag)
        return lag, np.where(is_undirected, linear_sign, sign).astype(np.int64)


def _take_hypothesis(values: NDArray[Any], indices: IntArray) -> NDArray[Any]:
    """Take one hypothesis, the last axis of `values`, for each pair."""
    return np.take_along_axis(values, indices[..., None], axis=-1)[..., 0]
