"""Standard errors, and the lead test. All series are simulated."""

import numpy as np
import pytest
from scipy import signal

from market_te import influence
from market_te.analysis.features import compute_features

BIN_COUNT = 2000


def simulate_ar1(rng, decay=0.99):
    return signal.lfilter([np.sqrt(1 - decay**2)], [1, -decay], rng.normal(size=BIN_COUNT))


def simulate_gaussian_pair(rng):
    source, noise = rng.normal(size=(2, BIN_COUNT))
    return np.c_[source, noise + 0.3 * np.roll(source, 2)]


def simulate_bursty_pair(rng):
    """The source acts mostly in a few long bursts, which makes a window's TE far more variable."""
    source = rng.normal(size=BIN_COUNT) * np.exp(0.7 * simulate_ar1(rng))
    return np.c_[source, rng.standard_t(4, BIN_COUNT) + 0.3 * np.roll(source, 2)]


def simulate_count_pair(rng):
    source = rng.poisson(np.exp(0.8 * simulate_ar1(rng, 0.95)))
    return np.c_[source, rng.poisson(rng.gamma(2, 0.3 + 0.15 * np.roll(source, 2)))]


@pytest.mark.parametrize(
    "simulate_pair", [simulate_gaussian_pair, simulate_bursty_pair, simulate_count_pair]
)
def test_standard_error_matches_sampling_deviation(simulate_pair):
    results = [
        influence(simulate_pair(np.random.default_rng(seed)), "gbm", lags=3) for seed in range(40)
    ]
    te, standard_error = np.array(
        [(result.te[0, 1], result.standard_error[0, 1]) for result in results]
    ).T
    assert 0.7 < np.sqrt(np.mean(standard_error**2)) / te.std(ddof=1) < 1.4
    assert np.mean(np.abs(te - te.mean()) < 2 * standard_error) >= 0.8


def simulate_bidirectional_pairs(rng, forward_slope, reverse_slope, pair_count=16):
    """Each even ticker and the next drive each other, at different lags."""
    values = rng.normal(size=(BIN_COUNT, pair_count, 2))
    even, odd = values[..., 0].copy(), values[..., 1].copy()
    values[..., 1] += forward_slope * np.roll(even, 2, axis=0)
    values[..., 0] += reverse_slope * np.roll(odd, 7, axis=0)
    return values.reshape(BIN_COUNT, -1)


@pytest.mark.parametrize("strength", [0.09, 0.13, 0.3])
def test_symmetric_edges_have_no_leader(strength):
    result = influence(
        simulate_bidirectional_pairs(np.random.default_rng(0), strength, strength), "gbm", lags=10
    )
    assert result.significant >= 8
    assert not np.any(result.lead_q_value <= 0.05)
    assert compute_features(result, None)["leader"].null_count() == 32


def test_stronger_direction_is_the_leader():
    result = influence(
        simulate_bidirectional_pairs(np.random.default_rng(0), 0.4, 0.17), "gbm", lags=10
    )
    even = np.arange(0, 32, 2)
    assert np.all(result.q_value[even + 1, even] <= 0.05)
    assert np.argwhere(result.lead_q_value <= 0.05).tolist() == np.c_[even, even + 1].tolist()
    assert not np.any(result.lead_q_value < result.q_value)
    assert compute_features(result, None)["leader"].to_list()[:4] == [None, "0", None, "2"]
