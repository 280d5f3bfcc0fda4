"""Ridge regression from sufficient statistics."""

import numpy as np

from market_te.estimation.learners.neural.ridge_head import SufficientStatistics, solve_ridge


def test_ridge_recovers_coefficients_from_groups_with_different_intercepts():
    rng, expected = np.random.default_rng(0), np.array([1.0, -0.5, 0.0])
    groups = []
    for offset in (0, 10):
        features = rng.normal(offset, size=(3, 2000))
        labels = expected @ (features - offset) + 0.1 * rng.normal(size=2000)
        groups.append(SufficientStatistics.from_rows(features, labels, np.arange(0, 2000, 2)))
    statistics = SufficientStatistics.from_groups(groups)
    assert statistics.row_count == 2000
    np.testing.assert_allclose(solve_ridge(statistics, np.ones(3)), expected, atol=0.01)
