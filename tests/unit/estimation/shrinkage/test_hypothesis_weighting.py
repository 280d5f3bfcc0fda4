"""Cross-fitted hypothesis weights."""

import numpy as np

from market_te.estimation.screening.hypotheses import HypothesisFamily
from market_te.estimation.shrinkage.hypothesis_weighting import fit_hypothesis_prior
from tests.support.score_statistics import simulate_null_statistics


def test_weights_ignore_shared_noise_and_the_targets_own_edges():
    statistics = simulate_null_statistics(np.random.default_rng(0), HypothesisFamily(8), 2500)
    targets = np.arange(2500) // 50
    null_weights = fit_hypothesis_prior(statistics, targets, 50, is_non_negative=True).weights
    statistics.z[:, 5] += 0.5
    noise_weights = fit_hypothesis_prior(statistics, targets, 50, is_non_negative=True).weights
    np.testing.assert_array_equal(noise_weights, null_weights)
    statistics.z[:40, 5] = 9  # all into target 0
    edge_weights = fit_hypothesis_prior(statistics, targets, 50, is_non_negative=True).weights
    assert np.all(edge_weights[1:, 0, 5] > 30 * null_weights[1:, 0, 5])
    assert edge_weights[0, 0, 5] < 5 * null_weights[0, 0, 5]


def test_signed_values_weight_both_signs_equally():
    statistics = simulate_null_statistics(np.random.default_rng(0), HypothesisFamily(8), 2500)
    statistics.z[::10, 5] = 9
    weights = fit_hypothesis_prior(
        statistics, np.arange(2500) // 50, 50, is_non_negative=False
    ).weights
    np.testing.assert_array_equal(weights[:, 0], weights[:, 1])
    np.testing.assert_allclose(weights.sum(axis=(1, 2)), 1)
    assert np.all(weights[:, :, 5] > 0.2)
