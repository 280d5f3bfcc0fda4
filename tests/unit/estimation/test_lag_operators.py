"""Lags, moving sums and delay embeddings, against plain loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from market_te.estimation.lag_operators import (
    compute_exponential_sum,
    compute_lagged_sum,
    embed_past_values,
    partition_lags,
)
from tests.support import naive

seeds = st.integers(0, 1000)


@given(seeds, st.integers(0, 30), st.integers(1, 30))
def test_lagged_sum_matches_reference(seed, lag, width):
    values = np.random.default_rng(seed).normal(size=40)
    expected = naive.compute_lagged_sum(values, lag, width)
    np.testing.assert_allclose(compute_lagged_sum(values, lag, width), expected, atol=1e-9)


@given(st.integers(1, 1000))
def test_lag_partition_covers_each_lag_once(lags):
    covered = [lag + offset for lag, width in partition_lags(lags) for offset in range(width)]
    assert covered == list(range(1, lags + 1))


@given(seeds, st.integers(1, 30), st.floats(0.1, 1))
def test_exponential_sum_matches_convolution(seed, width, decay):
    values = np.random.default_rng(seed).normal(size=40)
    expected = np.convolve(values, decay ** np.arange(width))[:40]
    np.testing.assert_allclose(compute_exponential_sum(values, width, decay), expected, atol=1e-9)


@given(seeds, st.integers(1, 20))
def test_past_embedding_starts_at_lag_one(seed, lags):
    values = np.random.default_rng(seed).normal(size=(2, 30))
    embedding = embed_past_values(values, lags)
    for lag in range(1, lags + 1):
        expected = naive.compute_lagged_sum(values[1], lag, 1)
        np.testing.assert_array_equal(embedding[:, 1, lag - 1], expected)
