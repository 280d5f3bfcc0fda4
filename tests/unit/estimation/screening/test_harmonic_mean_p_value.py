"""The calibration of single and combined p-values."""

import numpy as np
import pytest
from scipy import special

from market_te.estimation.screening.harmonic_mean_p_value import compute_log_normal_tail
from market_te.estimation.screening.hypotheses import HypothesisFamily
from tests.support.score_statistics import simulate_null_statistics


def test_log_tail_matches_normal_distribution():
    z = np.linspace(-30, 30, 601, dtype=np.float32)
    np.testing.assert_allclose(compute_log_normal_tail(z), special.log_ndtr(-np.abs(z)), atol=0.003)


@pytest.mark.parametrize("market_fraction", [0, 1])
def test_p_values_of_independent_tests_control_type_one_error(market_fraction):
    hypotheses = HypothesisFamily(20)
    statistics = simulate_null_statistics(np.random.default_rng(0), hypotheses, 40_000)
    weights = hypotheses.compute_weights(hypotheses.zero_counts, market_fraction)
    p_values = statistics.compute_p_values(weights)
    for level in (0.2, 0.05, 0.005):
        assert 0.55 * level < np.mean(p_values < level) < level
