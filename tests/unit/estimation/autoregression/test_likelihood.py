"""The likelihoods, against scipy's distributions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from market_te.estimation.autoregression.likelihood import (
    BernoulliLikelihood,
    CountLikelihood,
    GaussianLikelihood,
    compute_negative_binomial_losses,
)
from tests.support import naive


@pytest.mark.parametrize(
    ("likelihood", "distribution"),
    [
        (GaussianLikelihood(), stats.norm(1, 3)),
        (BernoulliLikelihood(), stats.bernoulli(0.2)),
        (CountLikelihood(), stats.poisson(3)),
        (CountLikelihood(), stats.nbinom(0.5, 0.1)),
        (CountLikelihood(), stats.binom(40, 0.5)),
    ],
)
def test_mean_loss_matches_entropy_of_known_distribution(likelihood, distribution):
    values = distribution.rvs(50_000, random_state=1).astype(float)
    means = np.full(50_000, distribution.mean())
    mean_loss = likelihood.compute_losses(values, means, np.ones(50_000)).mean()
    assert mean_loss == pytest.approx(distribution.entropy(), abs=0.015)


@given(st.integers(0, 1000), st.floats(-4, 8), st.floats(-3, 7), st.floats(0, 1.5))
def test_negative_binomial_shape_matches_grid_search(seed, log_shape, log_rate, log_rate_std):
    rng = np.random.default_rng(seed)
    rates = np.exp(log_rate + log_rate_std * rng.normal(size=1000))
    values = rng.poisson(rates * rng.gamma(np.exp(log_shape), np.exp(-log_shape), 1000))
    for means in (rates, np.full(1000, values.mean() + 0.001)):
        loss = compute_negative_binomial_losses(values * 1.0, means).sum()
        assert loss == pytest.approx(naive.fit_negative_binomial(values, means), abs=0.5)
