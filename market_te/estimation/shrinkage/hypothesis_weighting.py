"""Learn from a window's edges how to share the error rate among lag features, lags and signs."""

from dataclasses import dataclass

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.interface import MAX_SMALL_UNIVERSE_SIZE
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL, compute_q_values
from market_te.estimation.screening.harmonic_mean_p_value import (
    compute_log_normal_tail,
    exponentiate_relative_to_max,
)
from market_te.estimation.screening.score_statistics import ScoreStatistics

_EM_ITERATION_COUNT = 5
# Given the factors few edges are left to learn from, however many the pairs. Giving half of the
# default weights to what recorded markets look like costs any other edge under a factor of 2 in p.
_MIN_DIRECT_MARKET_FRACTION = 0.5


@dataclass(frozen=True)
class HypothesisPrior:
    """`weights` (target, sign, hypothesis), and the `edge_fraction` of pairs that are edges."""

    weights: FloatArray
    edge_fraction: float

    def select_targets(self, targets: slice) -> HypothesisPrior:
        """Return the prior of the block `targets`."""
        return HypothesisPrior(self.weights[targets], self.edge_fraction)


def fit_hypothesis_prior(
    statistics: ScoreStatistics,
    targets: IntArray,
    ticker_count: int,
    *,
    is_non_negative: bool,
    is_direct: bool = False,
) -> HypothesisPrior:
    """Estimate the hypotheses' mixture weights by expectation-maximization.

    Two rules keep the weighted p-values valid. Only pairs that are significant under the default
    weights count, so noise that all pairs share has no effect. And the weights are cross-fitted: a
    target's weights leave out its own pairs, so no pair raises its own weight.

    Args:
        statistics: (pair, hypothesis), for a sample of the pairs.
        targets: (pair,), each one's target index.
        ticker_count: The number of targets.
        is_non_negative: Whether no series has a negative value. Otherwise both signs get equal
            weights, because the sign of a change is a convention: EURUSD rises when USDEUR falls.
        is_direct: Whether this is the direct graph, which has few edges to learn from.
    """
    hypotheses = statistics.hypotheses
    # The default from recorded markets matters less as the number of pairs grows.
    market_fraction = min(MAX_SMALL_UNIVERSE_SIZE / ticker_count, 1) ** 2
    if is_direct:
        market_fraction = max(market_fraction, _MIN_DIRECT_MARKET_FRACTION)

    def compute_weights(edge_counts: FloatArray) -> FloatArray:
        weights = hypotheses.compute_weights(edge_counts, market_fraction)
        return weights if is_non_negative else (weights + np.flip(weights, axis=-2)) / 2

    weights = compute_weights(hypotheses.zero_counts)
    is_edge: BoolArray = (
        compute_q_values(statistics.compute_p_values(weights)) <= SIGNIFICANCE_LEVEL
    )
    z = statistics[is_edge].z
    # (edge, sign × hypothesis): each test's 1 / p on its own side, up to a factor for each edge.
    _, likelihoods = exponentiate_relative_to_max(-compute_log_normal_tail(z))
    positive, negative = likelihoods * (z >= 0), likelihoods * (z < 0)
    likelihoods = np.hstack([positive, negative])
    for _ in range(_EM_ITERATION_COUNT):
        test_weights: FloatArray = (weights / hypotheses.lag_count).astype(np.float32).ravel()
        # These make each edge's responsibilities sum to 1.
        normalizers: FloatArray = 1 / (likelihoods @ test_weights)
        edge_counts: FloatArray = test_weights * (normalizers @ likelihoods)
        weights = compute_weights(edge_counts.reshape(weights.shape))
    has_target: BoolArray = np.arange(ticker_count)[:, None] == targets[is_edge]
    target_counts: FloatArray = (has_target * normalizers) @ likelihoods
    target_counts = test_weights * target_counts
    target_counts = target_counts.reshape(ticker_count, *weights.shape).astype(np.float64)
    leave_one_out: FloatArray = target_counts.sum(axis=0) - target_counts
    other_counts: FloatArray = np.maximum(leave_one_out, 0)
    edge_fraction = (is_edge.sum() + 1) / (len(is_edge) + 2)  # Laplace's rule of succession
    return HypothesisPrior(compute_weights(other_counts), float(edge_fraction))
