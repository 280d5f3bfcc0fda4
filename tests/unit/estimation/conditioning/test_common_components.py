"""Leave-one-out common components, against plain least squares."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from market_te.estimation.autoregression.model import SourceFeatures
from market_te.estimation.conditioning.common_components import CommonComponents
from tests.support import naive


@given(st.integers(0, 10_000), st.booleans())
def test_innovations_are_residualized_on_leave_one_out_series(seed, is_one_hot):
    rng = np.random.default_rng(seed)
    series = (rng.normal(size=(6, 2, 200)) + rng.normal(size=200)).astype(np.float32)
    weights = (np.eye(6)[:2] if is_one_hot else rng.normal(size=(2, 6))).astype(np.float32)
    observed = np.ones((6, 200), bool)
    common = CommonComponents(weights, SourceFeatures(series, series), observed)
    residuals = common.residualize_innovations(series, observed)
    for ticker, feature in np.ndindex(6, 2):
        others = np.delete(weights, ticker, axis=1) @ np.delete(series[:, feature], ticker, axis=0)
        expected = naive.residualize(others, series[ticker, feature])
        np.testing.assert_allclose(residuals[ticker, feature], expected, atol=0.03)
