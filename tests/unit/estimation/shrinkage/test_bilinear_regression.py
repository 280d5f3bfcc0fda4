"""The bilinear regression, on simulated matrices."""

import numpy as np

from market_te.estimation.shrinkage.bilinear_regression import fit_bilinear_model

SIZE = 40


def simulate_matrix(rng):
    """Return covariates, the true matrix, and a copy of it with noise of variance 1."""
    covariates = np.array([np.ones((SIZE, SIZE)), rng.normal(size=(SIZE, SIZE))])
    rows, columns = rng.uniform(0.5, 2, (2, 2, SIZE))
    expected = (covariates * rows[:, :, None] * columns[:, None]).sum(axis=0)
    return covariates, expected, expected + rng.normal(size=expected.shape)


def test_fit_recovers_the_matrix_and_reports_its_error():
    covariates, expected, values = simulate_matrix(np.random.default_rng(0))
    fit = fit_bilinear_model(values, np.ones_like(values), covariates)
    squared_error = np.square(fit.mean - expected).mean()
    assert squared_error < 4 * SIZE / SIZE**2  # that of least squares with as many parameters
    assert 0.7 < fit.variance.mean() / squared_error < 1.4


def test_outlier_and_ignored_value_hardly_move_the_fit():
    covariates, _, values = simulate_matrix(np.random.default_rng(0))
    precision = 1 - np.eye(SIZE)
    expected = fit_bilinear_model(values, precision, covariates).mean
    values[3, 7], values[5, 5] = 100, 1e4
    assert np.abs(fit_bilinear_model(values, precision, covariates).mean - expected).max() < 0.6
