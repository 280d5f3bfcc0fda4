"""The posterior under the quasi-Cauchy prior."""

from dataclasses import replace

import numpy as np
import pytest

from market_te.estimation.screening.hypotheses import HypothesisFamily
from market_te.estimation.screening.score_statistics import ScoreStatistics
from market_te.estimation.shrinkage.quasi_cauchy import compute_sparse_posterior
from tests.support import naive


@pytest.mark.parametrize("z", [0.5, -3.0, 4.5, 9.0])
def test_single_test_posterior_matches_numerical_integration(z):
    hypotheses = HypothesisFamily(1)
    weights = np.full((2, len(hypotheses)), 1e-30)
    weights[:, 0] = 0.5
    shape = (1, len(hypotheses))
    statistics = replace(ScoreStatistics.create_empty(hypotheses, 1), z=np.full(shape, z))
    posterior = compute_sparse_posterior(statistics, np.ones(shape), weights, 0.018)
    bayes_factor, effect = naive.integrate_quasi_cauchy_posterior(z)
    odds = 0.1 * 0.5 * bayes_factor
    [probability] = posterior.probability
    assert probability == pytest.approx(odds / (1 + odds), rel=1e-3)
    expected_nats = ((1 + effect) ** 2 - 1) / 2
    assert posterior.mean_nats[0] == pytest.approx(expected_nats, rel=1e-3)
