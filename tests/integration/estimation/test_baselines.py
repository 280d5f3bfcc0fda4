"""Each baseline, and the paper's recipe, against a closed form."""

import logging
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from market_te import influence, transfer_entropy
from market_te.estimation.baselines import pairwise

METHODS = {name: {"estimator": name} for name in ("granger", "knn", "ckde", "copula", "itene")}
METHODS |= {name: {"estimator": name, "recipe": "paper"} for name in ("gbm", "tcn", "nbeats")}


@pytest.mark.parametrize("estimator", METHODS)
def test_gaussian_pair_matches_closed_form(estimator):
    source, noise = np.random.default_rng(0).normal(size=(2, 3000))
    result = influence(np.c_[source, np.roll(source, 1) + noise], lags=1, **METHODS[estimator])
    assert result.te[0, 1] == pytest.approx(np.log(2) / 2, abs=0.045)
    assert result.te[1, 0] < 0.02
    assert result.modelled[0, 1]


@pytest.mark.parametrize("estimator", ["knn", "gbm", "tcn"])
def test_binary_symmetric_channel_matches_closed_form(estimator):
    rng = np.random.default_rng(0)
    source = rng.integers(2, size=3000)
    target = np.roll(source, 2) ^ (rng.random(3000) < 0.1)
    result = transfer_entropy(source, target, lags=2, **METHODS[estimator])
    assert result.te == pytest.approx(np.log(2) - stats.entropy([0.1, 0.9]), abs=0.03)


@pytest.mark.parametrize("estimator", ["granger", "knn", "gbm"])
def test_given_and_period_remove_confounding(estimator):
    method = METHODS[estimator]
    driver, source_noise, target_noise = np.random.default_rng(0).normal(size=(3, 1200))
    seasonality = 4.0 * (np.arange(1200) % 7 == 0)
    for confounder, options in ((2 * driver, {"given": driver}), (seasonality, {"period": 7})):
        pair = np.roll(confounder, 1) + source_noise, np.roll(confounder, 2) + target_noise
        assert transfer_entropy(*pair, lags=2, **method).te > 0.15
        assert transfer_entropy(*pair, lags=2, **method, **options).te < 0.04


@pytest.mark.parametrize("estimator", ["knn", "ckde", "copula"])
@pytest.mark.parametrize("lags", [1, 4])
def test_sparse_binary_pair_matches_closed_form(estimator, lags):
    rng = np.random.default_rng(0)
    source = (rng.random(2000) < 0.1).astype(int)
    target = np.roll(source, 1) * (rng.random(2000) < 0.7) | (rng.random(2000) < 0.03)
    conditional_probabilities, source_distribution = np.array([0.03, 0.709]), [0.9, 0.1]
    expected = stats.bernoulli(conditional_probabilities @ source_distribution).entropy()
    expected -= stats.bernoulli(conditional_probabilities).entropy() @ source_distribution
    result = influence(np.c_[source, target], estimator, lags)
    assert result.te[0, 1] == pytest.approx(expected, abs=0.035)
    assert result.te[1, 0] < 0.025


def test_granger_matches_textbook_f_test():
    source, noise = np.random.default_rng(0).normal(size=(2, 500))
    target, lags = 0.12 * np.roll(source, 3) + noise, 4
    target_past, source_past = (
        np.array([series[lags - lag : -lag] for lag in range(1, lags + 1)]).T
        for series in (target, source)
    )
    intercept = np.ones(len(target_past))
    restricted_rss, unrestricted_rss = (
        np.linalg.lstsq(design, target[lags:])[1][0]
        for design in (np.c_[intercept, target_past], np.c_[intercept, target_past, source_past])
    )
    dof = len(target_past) - 1 - 2 * lags
    noise_variance = unrestricted_rss / dof
    f_statistic = (restricted_rss - unrestricted_rss) / lags / noise_variance
    expected_te = 0.5 * np.log(restricted_rss / (dof + lags) / noise_variance)
    result = transfer_entropy(source, target, "granger", lags)
    assert result.p_value == pytest.approx(stats.f.sf(f_statistic, lags, dof), rel=1e-4)
    assert result.te == pytest.approx(expected_te, rel=1e-4)


def test_in_sample_bias_creates_no_significant_edge():
    values = np.random.default_rng(0).normal(size=(600, 3))
    result = influence(values, "gbm", lags=20, recipe="paper", regularizer="none")
    assert np.nanmin(result.te) > 0.05
    assert result.edges().is_empty()


def test_slow_estimator_logs_expected_duration(monkeypatch, caplog):
    clock = count(step=60)  # a minute for a target, and another for each source
    monkeypatch.setattr(pairwise, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    with caplog.at_level(logging.WARNING):
        influence(np.random.default_rng(0).normal(size=(300, 4)), "knn", lags=2, threads=2)
    assert caplog.messages == [
        "knn on 12 pairs will take about 8 minutes, extrapolated from the first pair."
    ]
