"""`influence` on series whose transfer entropy is known analytically."""

import numpy as np
import polars as pl
import pytest
from scipy import signal, stats

from market_te import influence, transfer_entropy

BIN_COUNT = 3120


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def list_edges(result):
    """Return the (source, target) indices with q < 0.05."""
    return {tuple(pair) for pair in np.argwhere(result.q_value < 0.05).tolist()}


@pytest.mark.parametrize("flip_probability", [0.0, 0.1, 0.3])
def test_noisy_binary_copy_matches_analytic_te(rng, flip_probability):
    source = rng.integers(2, size=BIN_COUNT)
    target = np.roll(source, 97) ^ (rng.random(BIN_COUNT) < flip_probability)
    result = influence(np.c_[source, target])
    expected = np.log(2) - stats.entropy([flip_probability, 1 - flip_probability])
    assert result.te[0, 1] == pytest.approx(expected, abs=0.025)
    assert result.normalized[0, 1] == pytest.approx(expected / np.log(2), abs=0.04)
    assert (result.lag[0, 1], result.sign[0, 1]) == (97, 1)
    assert result.modelled[0, 1]
    assert result.te[1, 0] < 0.002


def test_interaction_with_target_past_is_detected(rng):
    source = rng.integers(2, size=BIN_COUNT)
    target = np.cumsum(np.roll(source, 9) ^ (rng.random(BIN_COUNT) < 0.2)) % 2
    result = transfer_entropy(source, target)
    assert result.te == pytest.approx(np.log(2) - stats.entropy([0.2, 0.8]), abs=0.025)
    assert (result.lag, result.sign) == (9, 0)


@pytest.mark.parametrize("slope", [0.2, -0.7, 3.0])
def test_linear_gaussian_pair_matches_analytic_te(rng, slope):
    source, noise = rng.normal(size=(2, BIN_COUNT))
    target = signal.lfilter([1], [1, -0.5], slope * np.roll(source, 120) + noise)
    result = transfer_entropy(source=source, target=target)
    assert float(result) == pytest.approx(0.5 * np.log1p(slope**2), rel=0.07, abs=0.007)
    assert result.normalized == pytest.approx(1 - np.exp(-2 * result.te))
    assert (result.lag, result.sign) == (120, np.sign(slope))


def test_diffuse_kernel_matches_spectral_te(rng):
    source, noise = rng.normal(size=(2, 6000))
    kernel = np.r_[0, rng.choice([-1, 1], 60)] / np.sqrt(60)
    response = np.abs(np.fft.rfft(kernel, 4096)) ** 2
    result = transfer_entropy(source, signal.lfilter(kernel, [1], source) + noise, lags=60)
    assert result.te == pytest.approx(0.5 * np.log1p(response).mean(), abs=0.03)


def test_poisson_coupling_matches_analytic_te(rng):
    source = rng.poisson(1.0, BIN_COUNT)
    target = rng.poisson(0.3 + np.roll(source, 4))
    weights = stats.poisson.pmf(np.arange(20), 1.0)
    conditional_pmfs = stats.poisson.pmf(np.arange(80), 0.3 + np.arange(20)[:, None])
    expected = stats.entropy(weights @ conditional_pmfs) - weights @ stats.entropy(
        conditional_pmfs, axis=1
    )
    assert transfer_entropy(source, target).te == pytest.approx(expected, abs=0.03)


def test_exact_count_copy_transfers_nearly_all_entropy(rng):
    source = rng.poisson(2.0, BIN_COUNT)
    result = transfer_entropy(source, np.roll(source, 3))
    assert result.te == pytest.approx(stats.poisson(2.0).entropy(), abs=0.06)
    assert 0.97 < result.normalized <= 1


@pytest.mark.parametrize(("estimator", "min_fraction"), [("gbm", 0.88), ("tcn", 0.7)])
def test_learner_recovers_nonlinear_effect(rng, estimator, min_fraction):
    source, noise = rng.normal(size=(2, BIN_COUNT))
    bump = 2.0 * (np.abs(np.roll(source, 5)) < 0.5)
    result = transfer_entropy(source, bump + noise, estimator)
    assert (
        min_fraction < result.te / (0.5 * np.log1p(bump.var())) < 1.05
    )  # least squares alone: 0.46
    assert (result.lag, result.sign) == (5, 0)


@pytest.mark.parametrize("estimator", ["gbm", "tcn"])
@pytest.mark.parametrize(
    "curve", [np.square, lambda source: 1.5 * np.sin(2 * source)], ids=["square", "wave"]
)
def test_strong_nonlinear_effect_matches_analytic_te(rng, estimator, curve):
    source, noise = rng.normal(size=(2, BIN_COUNT))
    target = curve(np.roll(source, 30)) + noise
    expected = 0.5 * np.log(target.var() / noise.var())
    assert transfer_entropy(source, target, estimator).te == pytest.approx(expected, abs=0.04)


def simulate_volatility(rng, columns, size=BIN_COUNT):
    """Return (time, column): the exponential of a persistent AR(1) process."""
    return np.exp(signal.lfilter([0.1], [1, -0.99], rng.normal(size=(size, columns)), axis=0))


NULL_MODELS = {
    "sparse bursts": lambda rng: rng.poisson(
        simulate_volatility(rng, 24) * rng.gamma(0.02, 20, (BIN_COUNT, 24))
    ),
    "shared volatility": lambda rng: (
        rng.standard_t(4, (BIN_COUNT, 24)) * simulate_volatility(rng, 1)
    ),
    "same-bin factor": lambda rng: (
        rng.normal(size=(BIN_COUNT, 24)) + rng.normal(size=(BIN_COUNT, 1))
    ),
    "skewed": lambda rng: rng.lognormal(size=(BIN_COUNT, 24)),
    "mostly zero": lambda rng: (
        np.round(rng.normal(size=(BIN_COUNT, 24)) * simulate_volatility(rng, 24) / 4) / 100
    ),
}


@pytest.mark.parametrize("estimator", ["gbm", "tcn"])
@pytest.mark.parametrize("null_model", NULL_MODELS)
def test_independent_series_have_no_edges(rng, null_model, estimator):
    result = influence(NULL_MODELS[null_model](rng), estimator)
    assert len(list_edges(result)) <= 1
    assert np.nanmean(result.p_value[~np.eye(24, dtype=bool)] < 0.05) < 0.075
    assert np.nanmin(result.te) >= 0
    assert np.nanmean(result.te) < 0.0003


def test_period_removes_shared_seasonality(rng):
    phase = np.arange(BIN_COUNT) % 50
    values = rng.poisson(np.where(phase == 0, 6, 0.3)[:, None], (BIN_COUNT, 6))
    assert len(list_edges(influence(values, lags=60))) > 5
    assert list_edges(influence(values, lags=60, period=50)) == set()


def test_given_ticker_removes_mediated_edge(rng):
    a, b, c = rng.normal(size=(3, BIN_COUNT))
    b += np.roll(a, 30)
    c += np.roll(b, 50)
    frame = pl.DataFrame({"A": a, "B": b, "C": c})
    assert list_edges(influence(frame)) == {(0, 1), (1, 2), (0, 2)}
    assert list_edges(influence(frame, given=["B"])) == {(0, 1), (1, 2)}
    assert transfer_entropy(a, c, given=b).p_value > 0.05


def test_given_market_keeps_idiosyncratic_edge(rng):
    factor = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(BIN_COUNT, 1)), axis=0)
    values = factor + 1.5 * rng.normal(size=(BIN_COUNT, 64))
    values[:, 1] += 0.3 * np.roll(values[:, 0], 7)
    assert len(list_edges(influence(values, "gbm"))) > 4000
    conditional_edges = list_edges(influence(values, "gbm", given="market"))
    assert (0, 1) in conditional_edges
    assert len(conditional_edges) <= 3


def test_given_market_does_not_absorb_strong_edge(rng):
    values = rng.normal(size=(BIN_COUNT, 8))
    values[:, 1] += 2 * np.roll(values[:, 0], 3)
    result = influence(values, given="market")
    assert list_edges(result) == {(0, 1)}
    assert result.te[0, 1] == pytest.approx(0.5 * np.log(5), abs=0.05)


def test_strong_top_eight_edges_are_modelled(rng):
    factor = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(8000, 1)), axis=0)
    result = influence(factor + rng.normal(size=(8000, 32)), lags=10)
    strength = np.where(result.q_value < 0.05, result.te, -1)
    for te, modelled in ((strength, result.modelled), (strength.T, result.modelled.T)):
        assert np.take_along_axis(modelled, np.argsort(-te, axis=1)[:, :8], axis=1).all()
    assert not result.modelled[result.q_value < 0.05].all()
