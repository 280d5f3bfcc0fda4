"""Out-of-sample forecast scores, against plain least squares."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from market_te.analysis.forecast import HORIZONS, ForecastPairs, TrainTestSplit, score_forecasts
from market_te.estimation.lag_operators import compute_multiscale_sums
from tests.support import naive


@given(st.integers(0, 1000), st.integers(1, 12), st.booleans())
def test_variance_reduction_matches_reference(seed, lag, uses_magnitude):
    series = np.random.default_rng(seed).choice([-1.0, 0, 1], (2, 400))
    series[1, ::2] = np.roll(series[0], lag)[::2]
    pairs = ForecastPairs(*np.array([[0], [1], [lag]]), np.array([uses_magnitude]))
    split = TrainTestSplit(series, series, 300, 320)
    [actual] = score_forecasts(split, pairs, 12, 0).variance_reduction
    source = np.abs(series[0]) if uses_magnitude else series[0]
    own_inputs = compute_multiscale_sums(series[1], 12)
    expected = [
        naive.compute_forecast_gain(source, series[1], lag, 12, horizon, 300, 320, own_inputs)
        for horizon in HORIZONS
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
