"""The low-rank component of a z matrix."""

import numpy as np

from market_te.estimation.shrinkage.singular_value_shrinkage import estimate_low_rank_component


def test_low_rank_component_excludes_noise_and_a_single_outlier():
    rng, pair_mask = np.random.default_rng(0), ~np.eye(64, dtype=bool)
    expected = np.outer(rng.uniform(0, 3, 64), rng.uniform(0, 3, 64)) * pair_mask
    noise = rng.normal(size=(64, 64))
    noise[3, 7] = 40
    assert not estimate_low_rank_component(noise, pair_mask).any()
    low_rank = estimate_low_rank_component(expected + noise, pair_mask)
    assert np.std(low_rank - expected) < 0.25
    assert abs(low_rank[3, 7] - expected[3, 7]) < 1
