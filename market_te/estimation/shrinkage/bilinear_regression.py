"""Regression of a matrix on covariates whose slopes are products of a row and a column effect.

The model is values[source, target] = Σ covariates[k, source, target] · a[source, k] · b[target, k].
The vectors a and b have normal priors whose means and covariances are learned too, so a slope
varies between tickers only as far as the data shows. The fit is variational Bayes: alternating
ridge regressions that allow for the uncertainty of the other side.
"""

from dataclasses import dataclass

import numpy as np

from market_te.core.array_types import FloatArray
from market_te.estimation.screening.signed_root import EPSILON

# The ranking of pairs has settled by then.
_ITERATION_COUNT = 8
# Beyond this many standard deviations a value's weight falls with this power of its residual. The
# few strong edges of a sparse graph then have no influence, and lend nothing to other pairs.
OUTLIER_Z, _WEIGHT_DECAY_EXPONENT = 3, 4
# The median magnitude of a standard normal variable.
_NORMAL_MEDIAN_MAGNITUDE = 0.6745
# The column effects start at 1, with a standard deviation of a half.
_INITIAL_COLUMN_VARIANCE = 0.25


@dataclass(frozen=True)
class BilinearFit:
    """The posterior `mean` and `variance` of each fitted value, both [source, target]."""

    mean: FloatArray
    variance: FloatArray


@dataclass(frozen=True)
class _Effects:
    """The posterior of the effects of all rows, or of all columns.

    Attributes:
        means: (ticker, covariate).
        covariances: (ticker, covariate, covariate).
    """

    means: FloatArray
    covariances: FloatArray

    @classmethod
    def create_initial(cls, shape: tuple[int, int], mean: float, variance: float) -> _Effects:
        """Return independent effects of one `mean` and `variance`; `shape` is that of `means`."""
        covariances: FloatArray = np.tile(variance * np.eye(shape[1]), (shape[0], 1, 1))
        return cls(np.full(shape, mean), covariances)

    def compute_second_moments(self) -> FloatArray:
        """Return (ticker, covariate, covariate), the expected outer product of each effect."""
        outer_products: FloatArray = np.einsum("ik,il->ikl", self.means, self.means)
        return outer_products + self.covariances

    def estimate_prior(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the precision of the normal prior that best fits these effects."""
        mean: FloatArray = self.means.mean(axis=0)
        second_moment: FloatArray = self.compute_second_moments().mean(axis=0)
        ridge: FloatArray = EPSILON * np.eye(len(mean))
        covariance: FloatArray = second_moment - np.outer(mean, mean) + ridge
        return mean, np.linalg.inv(covariance)


def fit_bilinear_model(
    values: FloatArray, precision: FloatArray, covariates: FloatArray
) -> BilinearFit:
    """Fit the model to `values` [source, target].

    Args:
        values: The matrix to fit.
        precision: [source, target], 1 over each value's noise variance, or 0 to ignore the value.
        covariates: (covariate, source, target), each with a mean square of about 1.
    """
    covariate_count, source_count, target_count = covariates.shape
    row_variance = float(np.average(np.square(values), weights=precision))
    rows = _Effects.create_initial((source_count, covariate_count), 0.0, row_variance)
    columns = _Effects.create_initial(
        (target_count, covariate_count), 1.0, _INITIAL_COLUMN_VARIANCE
    )
    products: FloatArray = np.einsum("kij,lij->klij", covariates, covariates)
    fitted: FloatArray = np.zeros(values.shape)
    for _ in range(_ITERATION_COUNT):
        standardized: FloatArray = (values - fitted) * np.sqrt(precision)
        scale = max(estimate_robust_deviation(standardized[precision > 0]), 1)
        excess: FloatArray = np.abs(standardized) / (OUTLIER_Z * scale)
        weights: FloatArray = precision / scale**2 / np.maximum(excess, 1) ** _WEIGHT_DECAY_EXPONENT
        grams: FloatArray = products * weights
        scores: FloatArray = covariates * (weights * values)
        rows = _update_effects(rows, columns, grams, scores)
        columns = _update_effects(columns, rows, grams.mT, scores.mT)
        slopes: FloatArray = np.einsum("ik,jk->kij", rows.means, columns.means)
        fitted = np.einsum("kij,kij->ij", covariates, slopes)
    moments = rows.compute_second_moments(), columns.compute_second_moments()
    mean_square: FloatArray = np.einsum("klij,ikl,jkl->ij", products, *moments)
    return BilinearFit(fitted, np.maximum(mean_square - np.square(fitted), 0))


def estimate_robust_deviation(residuals: FloatArray) -> float:
    """Return the standard deviation of normal `residuals`, from their median magnitude."""
    return float(np.median(np.abs(residuals))) / _NORMAL_MEDIAN_MAGNITUDE


def _update_effects(
    effects: _Effects, other: _Effects, grams: FloatArray, scores: FloatArray
) -> _Effects:
    """Return the posterior of the row `effects`, given the `other` side's.

    Args:
        effects: The previous posterior, from which the prior is estimated.
        other: The effects of the columns.
        grams: (covariate, covariate, row, column), the weighted products of the covariates.
        scores: (covariate, row, column), the weighted products of covariate and value.
    """
    prior_mean, prior_precision = effects.estimate_prior()
    gram: FloatArray = np.einsum("klij,jkl->ikl", grams, other.compute_second_moments())
    score: FloatArray = np.einsum("kij,jk->ik", scores, other.means)
    covariances: FloatArray = np.linalg.inv(gram + prior_precision)
    right_side: FloatArray = score + prior_precision @ prior_mean
    return _Effects(np.matvec(covariances, right_side), covariances)
