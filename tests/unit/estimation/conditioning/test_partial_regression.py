"""Leave-one-out fits, against plain least squares."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from market_te.config.method import EstimationMethod
from market_te.estimation.autoregression.fitting import fit_restricted_models
from market_te.estimation.conditioning.partial_regression import PartialRegression
from tests.support import naive


@settings(max_examples=20)
@given(st.integers(0, 10_000))
def test_each_source_is_tested_against_its_leave_one_out_fit(seed):
    rng = np.random.default_rng(seed)
    columns = {source: [rng.normal(size=(2, 400)) + rng.normal(size=400)] for source in (3, 5, 8)}
    values = rng.normal(size=400) + columns[3][0][0] + columns[5][0][1]
    method = EstimationMethod(estimator="granger", lags=3)
    [model] = fit_restricted_models(values[None], None, method)
    rows, restricted = model.series.rows, model.transform_fits[0].regression
    fit = PartialRegression.fit(model, columns, rows)
    for source in (5, 3, 1):
        residual = fit.compute_residuals(model, source)[0]
        others = [block / restricted.scale for index, [block] in columns.items() if index != source]
        design = np.vstack([*restricted.bases, *others])
        expected = naive.residualize(design[:, rows], restricted.residual[rows])
        np.testing.assert_allclose(residual[rows], expected, atol=2e-3)
    joint_fit = fit.build_baseline(model, 0, 5).add_columns(columns[5][0] / restricted.scale)
    np.testing.assert_allclose(joint_fit.residual, fit.compute_residuals(model)[0], atol=2e-3)
