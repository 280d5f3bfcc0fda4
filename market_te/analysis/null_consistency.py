"""The top-k consistency of overlapping windows under the null hypothesis of unrelated tickers."""

from functools import lru_cache

import numpy as np

from market_te.analysis.rank_consistency import consistency
from market_te.config.window_selection import DEFAULT_LAGS
from market_te.core.array_types import FloatArray
from market_te.estimation.result import Influence
from market_te.estimation.screening.hypotheses import HypothesisFamily

# The screening's lag features are correlated, and amount to about this many independent ones.
_EFFECTIVE_FEATURE_COUNT = 4
# These bound the cost of a simulation. Its result is rescaled to the true number of tickers.
_MAX_SIMULATED_TICKERS = 64
_SIMULATED_PAIR_COUNT = 2000


def estimate_null_consistency(result: Influence, overlap: float) -> float:
    """Return `simulate_null_consistency` at `overlap` for the tickers that `result` estimated."""
    return simulate_null_consistency(len(result.tickers) - len(result.reasons), round(overlap, 3))


@lru_cache(256)
def simulate_null_consistency(ticker_count: int, overlap: float, k: int = 8) -> float:
    """Estimate by Monte Carlo simulation what two windows of unrelated tickers score.

    As in the screening, a pair's evidence is a weighted sum over many lags and features. The
    correlation of each z-score between the two windows equals their overlap.

    Args:
        ticker_count: The number of tickers. With fewer than three, the result is NaN.
        overlap: The fraction of their bins that the windows share.
        k: The number of positives per row.
    """
    if ticker_count < 3:
        return float("nan")
    all_tied = np.zeros((ticker_count, ticker_count))
    chance = consistency(all_tied, all_tied, k).chance
    if not overlap:
        return chance
    size, rng = min(ticker_count, _MAX_SIMULATED_TICKERS), np.random.default_rng(0)
    lag_weights = HypothesisFamily(DEFAULT_LAGS).linear_weights_by_lag
    weights = np.tile(lag_weights, _EFFECTIVE_FEATURE_COUNT).astype(np.float32)
    adjusted_scores = []
    for _ in range(max(_SIMULATED_PAIR_COUNT // size**2, 1)):
        earlier_z, innovation = rng.standard_normal((2, size, size, len(weights)), np.float32)
        later_z = overlap * earlier_z + (1 - overlap**2) ** 0.5 * innovation
        score = consistency(_sum_evidence(earlier_z, weights), _sum_evidence(later_z, weights), k)
        adjusted_scores.append((score.row - score.chance) / (1 - score.chance))
    return chance + (1 - chance) * max(float(np.mean(adjusted_scores)), 0.0)


def _sum_evidence(z_scores: FloatArray, weights: FloatArray) -> FloatArray:
    """Sum over the last axis the weighted |z|·exp(z²/2), which is about proportional to 1/p."""
    evidence = np.exp(z_scores * z_scores / 2)
    evidence *= np.abs(z_scores)
    return evidence @ weights
