"""`influence` on simulated markets of many weak edges, and on series that mislead naive tests."""

import numpy as np
import pytest
from scipy import signal

from market_te import consistency, influence, transfer_entropy

BIN_COUNT = 3000
for_each_learner = pytest.mark.parametrize("estimator", ["gbm", "tcn"])


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def simulate_factor_absorption(rng, decays, bin_count=BIN_COUNT):
    """Return (time, ticker): noise plus one factor, smoothed by each of `decays`."""
    factor = rng.normal(size=bin_count)
    common_components = [signal.lfilter([1 - decay], [1, -decay], factor) for decay in decays]
    return 0.6 * np.transpose(common_components) + rng.normal(size=(bin_count, len(decays)))


def compute_analytic_te(decays, lags=10):
    """Return the TE matrix of `simulate_factor_absorption(decays)`, from its covariances."""
    responses = 0.6 * (1 - decays[:, None]) * decays[:, None] ** np.arange(80)
    te = np.full((len(decays),) * 2, np.nan)
    for source, target in np.argwhere(~np.eye(len(decays), dtype=bool)):
        regressors = [(target, lag) for lag in range(lags + 1)]
        regressors += [(source, lag) for lag in range(1, lags + 1)]
        loadings = np.array(
            [np.pad(responses[ticker], (lag, lags - lag)) for ticker, lag in regressors]
        )
        covariance = loadings @ loadings.T + np.eye(len(regressors))
        restricted_precision = np.linalg.inv(covariance[: lags + 1, : lags + 1])
        te[source, target] = 0.5 * np.log(
            np.linalg.inv(covariance)[0, 0] / restricted_precision[0, 0]
        )
    return te


@for_each_learner
def test_shrinkage_reduces_error_on_low_rank_market(rng, estimator):
    decays = np.linspace(0, 0.7, 32)
    values, expected = simulate_factor_absorption(rng, decays), compute_analytic_te(decays)
    result = influence(values, estimator, lags=10)
    unshrunk = influence(values, "granger", lags=10)
    errors = [np.nanmean(np.square(graph.te - expected)) for graph in (result, unshrunk)]
    assert errors[0] < errors[1] / 3
    assert np.nansum(result.te) == pytest.approx(np.nansum(expected), rel=0.25)
    assert np.all(result.te[:4, -8:] > result.te.T[:4, -8:])
    assert len(result.edges()) > 1.5 * len(unshrunk.edges())
    # Up to one edge in twenty may be a false discovery, with either sign.
    assert result.edges(0.01)["sign"].min() == 1
    assert np.mean(result.edges()["sign"].to_numpy() == 1) > 0.995
    assert np.mean(result.edges()["lag"].to_numpy() <= 3) > 0.9


def test_shrinkage_stabilizes_top_eight_ranking(rng):
    """By row only: a target's best sources are nearly tied, as all fast tickers are alike."""
    decays = rng.uniform(0, 0.7, 32)
    windows = simulate_factor_absorption(rng, decays), simulate_factor_absorption(rng, decays)
    shrunk, unshrunk = (
        consistency(*(influence(window, name, lags=10) for window in windows)).row
        for name in ("gbm", "granger")
    )
    assert shrunk > max(0.75, unshrunk + 0.2)


@for_each_learner
def test_sparse_edges_survive_shrinkage_without_false_positives(rng, estimator):
    values = np.c_[
        simulate_factor_absorption(rng, np.linspace(0, 0.7, 24)),
        rng.normal(size=(BIN_COUNT, 16)),
    ]
    values[:, 3] -= 0.2 * np.roll(values[:, 20], 37)
    values[:, 22] += 0.3 * np.abs(np.roll(values[:, 12], 11))
    result = influence(values, estimator, lags=40)
    assert (result.lag[20, 3], result.sign[20, 3], result.lag[12, 22]) == (37, -1, 11)
    assert result.te[20, 3] == pytest.approx(0.5 * np.log1p(0.2**2 * 1.08 / 1.3), rel=0.35)
    assert [np.nanargmax(result.te[:, target]) for target in (3, 22)] == [20, 12]
    assert result.modelled[[20, 12], [3, 22]].all()
    assert result.modelled.sum() < 6
    unrelated = np.r_[result.p_value[:24, 24:].ravel(), result.p_value[24:, :24].ravel()]
    assert np.mean(unrelated < 0.05) < 0.07
    assert result.te[24:, :24].mean() < 0.0001


def test_contemporaneous_factor_causes_no_false_edges():
    """All pairs then share their noise, which could pass for a low-rank component."""
    rngs = map(np.random.default_rng, range(12))
    windows = (rng.normal(size=(600, 24)) + rng.normal(size=(600, 1)) for rng in rngs)
    assert sum(len(influence(window, "gbm", lags=10).edges()) > 0 for window in windows) <= 2


def test_single_pair_detects_weak_exponential_effect():
    """The effect has a z of about 3. At lag 50 it would need 4.5."""
    detections = []
    for rng in map(np.random.default_rng, range(20)):
        source, noise = rng.normal(size=(2, BIN_COUNT))
        target = signal.lfilter([0, 0.05], [1, -0.5], source) + noise
        detections.append(transfer_entropy(source, target, "gbm").p_value < 0.05)
    assert np.mean(detections) >= 0.7


@pytest.mark.parametrize(("ticker_count", "bin_count"), [(16, BIN_COUNT), (2, 20_000)])
@pytest.mark.parametrize("activity", [1, 0.3])
def test_shared_volatility_with_skew_causes_no_false_edges(rng, ticker_count, bin_count, activity):
    false_positive_count = 0
    for _ in range(8):
        log_volatility = signal.lfilter([0.5], [1, -0.8], rng.normal(size=(bin_count, 1)), axis=0)
        moves = np.exp(log_volatility) * (rng.exponential(size=(bin_count, ticker_count)) - 1)
        moves *= rng.random(moves.shape) < activity
        false_positive_count += len(influence(moves, "gbm", lags=10).edges()) > 0
    assert false_positive_count <= 2


def test_persistent_level_gives_edges_only_when_shared(rng):
    """Magnitudes of daily moves are like this: each is a noisy measurement of a slow volatility."""

    def simulate_magnitudes(columns):
        log_volatility = signal.lfilter(
            [0.07], [1, -0.99], rng.normal(size=(2500, columns)), axis=0
        )
        return np.exp(log_volatility) * np.abs(rng.normal(size=(2500, 9)))

    assert len(influence(simulate_magnitudes(1), "gbm", lags=5).edges()) > 65
    assert len(influence(simulate_magnitudes(9), "gbm", lags=5).edges()) <= 1


@for_each_learner
@pytest.mark.parametrize("lags", [20, 120])
def test_product_of_two_lags_is_detected(rng, estimator, lags):
    source, noise = rng.normal(size=(2, BIN_COUNT))
    result = influence(
        np.c_[source, noise + 0.7 * np.roll(source, 3) * np.roll(source, lags)], estimator, lags
    )
    assert result.edges(0.01).select("source", "lag", "sign").rows() == [("0", 3, 0)]
    assert result.p_value[0, 1] < 1e-12
    assert 0.6 < result.te[0, 1] / (0.5 * np.log(1.49)) < 1.1


def test_xor_of_two_lags_is_detected(rng):
    source = rng.integers(2, size=BIN_COUNT)
    result = transfer_entropy(
        source, np.roll(source, 7) ^ np.roll(source, 90) ^ (rng.random(BIN_COUNT) < 0.1)
    )
    assert result.te == pytest.approx(np.log(2) + 0.1 * np.log(0.1) + 0.9 * np.log(0.9), abs=0.03)


@for_each_learner
def test_nonlinear_effect_of_given_is_not_attributed_to_source(rng, estimator):
    given, source, noise = rng.normal(size=(3, 6000))
    target = np.roll(given + np.sin(3 * given) + 0.15 * source, 1) + noise
    result = transfer_entropy(source, target, estimator, lags=5, given=given)
    assert result.te == pytest.approx(0.5 * np.log1p(0.15**2 / 1.4), abs=0.005)


def test_sparse_target_te_is_not_inflated_by_rounding(rng):
    source = rng.normal(size=20_000)
    target = np.sign(np.roll(source, 1) + 2 * rng.normal(size=len(source))) * (
        rng.random(len(source)) < 0.02
    )
    expected = -0.5 * np.log1p(-(np.corrcoef(np.roll(source, 1), target)[0, 1] ** 2))
    assert transfer_entropy(source, target, "gbm", lags=30).te == pytest.approx(
        expected, abs=0.0007
    )


@pytest.mark.parametrize("ar_polynomial", [[1, -0.9], [1, -1.2, 0.7]])
def test_noisy_copy_of_target_is_not_a_source(ar_polynomial):
    p_values = []
    for rng in map(np.random.default_rng, range(20)):
        target = signal.lfilter([1], ar_polynomial, rng.normal(size=BIN_COUNT))
        p_values.append(
            transfer_entropy(target + 0.4 * rng.normal(size=BIN_COUNT), target, "gbm", 20).p_value
        )
    assert np.sum(np.less(p_values, 0.05)) <= 3
