"""The `granger` estimator: linear Gaussian TE, half of Geweke's measure, with Granger's F test."""

from collections.abc import Callable

import numpy as np
from scipy import special

from market_te.core.array_types import FloatArray
from market_te.estimation.autoregression.least_squares import LeastSquaresFit
from market_te.estimation.baselines import pairwise
from market_te.estimation.interface import EstimationInput, PairwiseMatrices

# A direction of the source's past with less residual variance than this is collinear.
_RANK_TOLERANCE = 1e-8


def estimate_pairs(inputs: EstimationInput) -> PairwiseMatrices:
    """Estimate and test each pair in `inputs` by a linear regression on all lags."""
    return pairwise.estimate_pairs(inputs, _fit_restricted_model)


def _fit_restricted_model(
    sample: pairwise.TargetSample,
) -> Callable[[FloatArray], pairwise.PairTestResult]:
    """Regress the target on its conditioning past, and return the F test of any source."""
    row_count = len(sample.present)
    regressors = sample.conditioning_past.reshape(row_count, -1).T
    restricted = LeastSquaresFit.from_inputs(
        sample.present, np.ones(row_count), np.ones(row_count, np.bool_), regressors
    )
    [basis] = restricted.bases
    residual: FloatArray = restricted.residual.astype(np.float64)
    restricted_rss = float(residual @ residual) + 1e-12
    restricted_dof = row_count - len(basis)

    def run_f_test(source_past: FloatArray) -> pairwise.PairTestResult:
        # Frisch–Waugh–Lovell: the restricted model is partialled out of the source.
        projections: FloatArray = basis @ source_past
        gram: FloatArray = source_past.T @ source_past - projections.T @ projections
        cross_products: FloatArray = residual @ source_past
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        is_independent = eigenvalues > _RANK_TOLERANCE * row_count
        rank = int(is_independent.sum())
        if not 0 < rank < restricted_dof:
            return pairwise.PairTestResult(te=0.0, p_value=1.0, lag=1, sign=0)
        directions: FloatArray = eigenvectors[:, is_independent]
        pseudoinverse: FloatArray = directions / eigenvalues[is_independent] @ directions.T
        coefficients: FloatArray = pseudoinverse @ cross_products
        explained = float(coefficients @ cross_products)
        unrestricted_rss = max(restricted_rss - explained, 1e-9 * restricted_rss)
        unrestricted_dof = restricted_dof - rank
        noise_variance = unrestricted_rss / unrestricted_dof
        f_statistic = max(restricted_rss - unrestricted_rss, 0) / rank / noise_variance
        coefficient_variances: FloatArray = np.maximum(pseudoinverse.diagonal(), 1e-300)
        strongest_index = int(np.argmax(np.square(coefficients) / coefficient_variances))
        return pairwise.PairTestResult(
            te=0.5 * np.log(restricted_rss / restricted_dof / noise_variance),
            p_value=special.fdtrc(rank, unrestricted_dof, f_statistic),
            lag=strongest_index + 1,
            sign=int(np.sign(coefficients[strongest_index])),
        )

    return run_f_test
