"""The hypotheses' weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from market_te.estimation.screening.hypotheses import HypothesisFamily


@given(st.integers(0, 1000), st.integers(1, 1000), st.floats(0, 1), st.sampled_from([0, 0.1, 1000]))
def test_weights_sum_to_one_and_have_a_lower_bound(seed, lags, market_fraction, edge_rate):
    hypotheses = HypothesisFamily(lags)
    edge_counts = np.random.default_rng(seed).poisson(edge_rate, (2, len(hypotheses)))
    weights = hypotheses.compute_weights(edge_counts, market_fraction)
    default_weights = hypotheses.compute_weights(hypotheses.zero_counts, market_fraction)
    assert weights.sum() == pytest.approx(1)
    assert np.all(weights > default_weights / 200)
