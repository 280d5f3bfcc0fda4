"""The screener's statistics and p-values, against plain formulas."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from market_te.estimation.inputs.transforms import SIGNED_SQRT
from market_te.estimation.screening.lag_features import PERSISTENT_LEVEL
from market_te.estimation.screening.screener import Screener
from market_te.estimation.screening.spectra import TargetResiduals
from tests.support import naive

BIN_COUNT = 300


def compute_expected_z(lag_features, features, target, lags):
    """Return for each hypothesis {lag: z} over its band."""
    residuals, [basis], is_count = target.by_transform, target.interaction_basis, target.is_count
    _, inflation = naive.compute_rectangular_z(
        features[SIGNED_SQRT], residuals[SIGNED_SQRT], 1, lags, is_count
    )
    expected = []
    for lag_feature in lag_features:
        feature = features[lag_feature.source_feature]
        residual = residuals[lag_feature.target_transform]
        if lag_feature.is_exponential:
            is_persistent = lag_feature.source_feature == PERSISTENT_LEVEL
            spanned = target.spanned_innovations[lag_feature]
            z = naive.compute_exponential_z(
                feature, residual, spanned, lag_feature, inflation, is_count, is_persistent
            )
            expected.append({1: z})
            continue
        residual = residual * basis**lag_feature.has_interaction
        z, _ = naive.compute_rectangular_z(feature, residual, lag_feature.width, lags, is_count)
        by_band = {}
        for lag in range(1, lags - lag_feature.width + 2):
            by_band.setdefault((lag - 1).bit_length(), {})[lag] = z[lag - 1]
        expected += by_band.values()
    return expected


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 30), st.booleans())
def test_statistics_and_p_value_match_reference(seed, lags, is_count):
    rng, screener = np.random.default_rng(seed), Screener(BIN_COUNT, lags)
    hypotheses, rows = screener.hypotheses, np.arange(BIN_COUNT) >= lags
    volatility = np.exp(rng.normal(size=BIN_COUNT) / 2)
    drift = np.sin(np.arange(BIN_COUNT) / 20)
    features = rng.normal(size=(5, BIN_COUNT)) * volatility + drift / 2
    spanned = rng.normal(size=BIN_COUNT) * rows
    spanned /= np.linalg.norm(spanned)
    basis = rng.choice([-1.0, 1.0], BIN_COUNT)
    noise = rng.normal(size=(3, BIN_COUNT)) * volatility
    residuals = (noise + 0.2 * np.roll(features[0], 1) + drift / 2) * rows
    residuals -= np.outer(residuals @ spanned, spanned)
    spanned_innovations = dict.fromkeys(hypotheses.lag_features, spanned)
    target = TargetResiduals(
        dict(enumerate(residuals)), rows, is_count, basis[None], spanned_innovations
    )
    other_target = replace(target, is_count=not is_count)  # goes into a separate batch
    sources = screener.prepare_sources(np.array([features, features[::-1]]))

    statistics = screener.screen_all(sources, [other_target, target])[1]
    paired, _ = screener.screen_pairs(sources, [1, 1, 0], [target, other_target, target])
    np.testing.assert_allclose(paired.z[[2, 0]], statistics.z, atol=0.01)

    expected = compute_expected_z(hypotheses.lag_features, features, target, lags)
    expected_peaks = [band[lag] for band, lag in zip(expected, statistics.lag[0], strict=True)]
    np.testing.assert_allclose(statistics.z[0], expected_peaks, atol=0.02)
    np.testing.assert_allclose(paired.effects[[2, 0]], statistics.effects, rtol=0.01, atol=0.01)
    effect, noise_scale, _ = statistics.effects[0]
    exponential_z = statistics.z[0, hypotheses.is_exponential]
    np.testing.assert_allclose(effect / noise_scale, exponential_z, atol=1e-4)
    if not is_count:
        expected_effect = naive.compute_effect(
            features[SIGNED_SQRT],
            residuals[SIGNED_SQRT],
            spanned,
            hypotheses.lag_features[-2],
            rows,
        )
        assert effect[-2] == pytest.approx(expected_effect, rel=0.02, abs=0.02)
    weights = hypotheses.compute_weights(rng.poisson(0.3, (2, len(hypotheses))), 0.5)
    p_value = naive.compute_harmonic_mean_p_value([band.values() for band in expected], weights)
    assert statistics.compute_p_values(weights)[0] == pytest.approx(p_value, rel=0.03)
