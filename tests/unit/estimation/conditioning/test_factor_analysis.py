"""Factor score weights."""

import numpy as np

from market_te.estimation.conditioning.factor_analysis import estimate_factor_weights


def test_weights_equal_loadings_over_uniqueness_despite_a_correlated_pair():
    rng = np.random.default_rng(0)
    loadings = np.linspace(0.3, 0.8, 10)
    noise = rng.normal(size=(10, 40_000))
    noise[1] = noise[0]
    series = np.outer(loadings, rng.normal(size=40_000)) + np.sqrt(1 - loadings**2)[:, None] * noise
    [weights] = estimate_factor_weights(series.astype(np.float32))
    expected = loadings / (1 - loadings**2)
    np.testing.assert_allclose(np.abs(weights), expected / np.linalg.norm(expected), atol=0.02)


def test_ticker_that_is_most_of_a_factor_gets_no_weight():
    rng = np.random.default_rng(0)
    loadings = np.array([0.95, 0.5, 0.5, 0.4, 0.4, 0.3])[:, None]
    series = loadings * rng.normal(size=20_000) + np.sqrt(1 - loadings**2) * rng.normal(
        size=(6, 20_000)
    )
    [weights] = estimate_factor_weights(series.astype(np.float32))
    assert (weights != 0).tolist() == [False, True, True, True, True, True]
