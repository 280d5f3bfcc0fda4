"""Incremental weighted least squares, against `numpy.linalg.lstsq`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from market_te.estimation.autoregression.least_squares import LeastSquaresFit, residualize

seeds = st.integers(0, 1000)


@given(seeds)
def test_adding_columns_matches_weighted_least_squares(seed):
    rng = np.random.default_rng(seed)
    response = rng.normal(size=60)
    initial, added = rng.normal(size=(3, 60)), rng.normal(size=(2, 60))
    scale, rows = rng.uniform(0.5, 2, 60), rng.random(60) < 0.8
    rank_deficient = np.vstack([added, initial[:1], np.zeros(60)])
    fit = LeastSquaresFit.from_inputs(response, scale, rows, initial)
    fit = fit.add_columns(rank_deficient / scale)
    design = np.vstack([np.ones(60), initial, added]).T
    slopes = np.linalg.lstsq((design / scale[:, None])[rows], (response / scale)[rows])[0]
    np.testing.assert_allclose(fit.fitted_mean, design @ slopes, atol=1e-5)


def test_leverage_adjustment_removes_overfit_of_irrelevant_columns():
    rng = np.random.default_rng(0)
    variances = []
    for _ in range(100):
        response, ones = rng.normal(size=200), np.ones(200)
        fit = LeastSquaresFit.from_inputs(response, ones, ones > 0, rng.normal(size=(50, 200)))
        means = fit.fitted_mean, fit.leverage_adjusted_mean
        variances.append([np.var(response - mean) for mean in means])
    assert np.mean(variances, axis=0) == pytest.approx([0.75, 1], abs=0.03)


@given(seeds, st.sampled_from([0, 1e9]))
def test_residuals_match_least_squares_for_any_mean(seed, mean):
    rng = np.random.default_rng(seed)
    values, inputs, rows = rng.normal(size=90), rng.normal(1, size=(3, 90)), rng.random(90) < 0.8
    design = np.vstack([np.ones(90), inputs]).T
    expected = values - design @ np.linalg.lstsq(design[rows], values[rows])[0]
    fit = LeastSquaresFit.from_inputs(values + mean, np.ones(90), rows, inputs)
    for residual in (fit.residual, residualize(values + mean, rows, inputs)):
        np.testing.assert_allclose(residual, expected, atol=1e-3)
