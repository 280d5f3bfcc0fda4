"""The screening statistics of one pair at each lag, for display."""

import numpy as np

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray
from market_te.estimation.autoregression.fitting import fit_restricted_models
from market_te.estimation.screening.screener import get_screener


def compute_lag_profile(values: FloatArray, lags: int, period: int | None) -> FloatArray:
    """Return (source, lag): the signed z of the strongest single-lag test, in both directions.

    Args:
        values: (2, time), NaN where missing.
        lags: The largest lag, in bins.
        period: The length in bins of a cycle to condition on, or None.
    """
    screener = get_screener(values.shape[1], lags)
    linear_method = EstimationMethod(estimator="granger", lags=lags)  # so no learner is trained
    phase = None if period is None else np.arange(values.shape[1]) % period
    models = fit_restricted_models(values, phase, linear_method)
    lag_features = [
        lag_feature
        for lag_feature in screener.hypotheses.lag_features
        if lag_feature.width == 1 and not lag_feature.is_exponential
    ]
    residuals = [
        model.to_screening_residuals(model.residuals, model.series.rows, weight_by_activity=False)
        for model in reversed(models)
    ]
    innovations = np.array([model.features.innovations for model in models])
    z = screener.compute_z_by_lag(innovations, residuals, lag_features)
    strongest = np.abs(z).argmax(axis=0)
    return np.take_along_axis(z, strongest[None], axis=0)[0].T
