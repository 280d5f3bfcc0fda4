"""Likelihoods, which convert a predicted mean into a conditional entropy in nats."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.inputs.transforms import SIGNED_SQRT, TransformedSeries
from market_te.estimation.lag_operators import compute_lagged_sum

# The negative binomial's shape ranges from one burst in a thousand bins to practically Poisson.
_MIN_LOG_SHAPE, _MAX_LOG_SHAPE = -7, 12
# A shape of this multiple of the rate adds only a tenth to the Poisson variance. Beyond it the
# likelihood is too flat for Newton's method to start from.
_MAX_INITIAL_SHAPE_RATIO = 10
# After a Newton step this small in the log shape, or in nats, under 0.2 nats remain to be gained.
_STEP_TOLERANCE, _IMPROVEMENT_TOLERANCE_NATS = 0.1, 0.2
_MAX_NEWTON_STEPS = 30
# Candidates for the fraction of the variance that follows its recent level. None is 1, or a period
# of low volatility would get unbounded weight.
_VOLATILITY_PERSISTENCES = np.array([[0.0], [0.3], [0.6], [0.85]], np.float32)
# Predicted rates are shrunk toward the mean by this fraction, which caps a bin's weight at about 3.
_RATE_SHRINKAGE = 0.3
# A linear model's rates below this fraction of the mean are mostly estimation error.
_MIN_RATE_FRACTION = 0.15


class Likelihood(ABC):
    """A distribution of a series around its predicted mean."""

    @abstractmethod
    def estimate_scale(
        self, values: FloatArray, mean: FloatArray, rows: BoolArray, lags: int
    ) -> FloatArray:
        """Estimate each bin's conditional standard deviation, up to a constant, from its past.

        Args:
            values: (time,), the series.
            mean: (time,), its prediction by a preliminary fit.
            rows: (time,), true for the bins from which to estimate the parameters.
            lags: The number of past bins that may be used.
        """

    @abstractmethod
    def compute_losses(self, values: FloatArray, mean: FloatArray, scale: FloatArray) -> FloatArray:
        """Compute each row's negative log-likelihood in nats, with the dispersion fitted.

        Args:
            values: (row,), the observations.
            mean: (row,), their predictions.
            scale: (row,), from `estimate_scale`.
        """


class GaussianLikelihood(Likelihood):
    """Real values, with an ARCH-type volatility from two moving averages of squared residuals.

    Both models of a pair share the volatility, so a source can only improve the mean.
    """

    def estimate_scale(
        self, values: FloatArray, mean: FloatArray, rows: BoolArray, lags: int
    ) -> FloatArray:
        """Return the volatility under the persistence with the highest quasi-likelihood."""
        squares: FloatArray = np.square(values - mean) + 1e-12
        relative_squares: FloatArray = squares / squares[rows].mean()
        excess: FloatArray = np.where(rows, relative_squares - 1, 0.0)
        # Volatility has a fast and a slow component: here the last sixth of the lags, and all.
        fast, slow = (
            compute_lagged_sum(excess, 1, width) / width for width in (math.ceil(lags / 6), lags)
        )
        recent_excess: FloatArray = (fast + slow) / 2
        variances: FloatArray = 1 + _VOLATILITY_PERSISTENCES * recent_excess.astype(np.float32)
        realized: FloatArray = (1 + excess).astype(np.float32)
        qlike_losses: FloatArray = np.log(variances) + realized / variances
        best_index = np.argmin(qlike_losses @ rows)
        return np.sqrt(variances[best_index])

    def compute_losses(self, values: FloatArray, mean: FloatArray, scale: FloatArray) -> FloatArray:
        """Return the Gaussian losses, at the maximum-likelihood multiple of `scale`."""
        standardized: FloatArray = (values - mean) / scale
        squares: FloatArray = np.square(standardized) + 1e-6
        variance = squares.mean()
        log_normalizer = np.log(2 * np.pi * variance)
        deviances: FloatArray = log_normalizer + squares / variance
        return 0.5 * deviances + np.log(scale)


class BernoulliLikelihood(Likelihood):
    """Values of 0 and 1."""

    def estimate_scale(
        self, values: FloatArray, mean: FloatArray, rows: BoolArray, lags: int
    ) -> FloatArray:
        """Return √(p (1 − p)), where p is `mean` shrunk toward the average of `values`."""
        shrunk = _shrink_toward_mean(np.clip(mean, 0, 1), values[rows])
        probability: FloatArray = np.clip(shrunk, 1e-4, 1 - 1e-4)
        variance: FloatArray = probability * (1 - probability)
        return np.sqrt(variance)

    def compute_losses(self, values: FloatArray, mean: FloatArray, scale: FloatArray) -> FloatArray:
        """Return the log losses of `mean`, once it is calibrated near both 0 and 1."""
        complement: FloatArray = 1 - _calibrate_low_rates(mean, values)
        probability: FloatArray = 1 - _calibrate_low_rates(complement, 1 - values)
        likelihoods: FloatArray = np.where(values > 0, probability, 1 - probability)
        return -np.log(likelihoods.clip(1e-6))


class CountLikelihood(Likelihood):
    """Counts: a negative binomial, or a discretized normal if they are underdispersed."""

    def estimate_scale(
        self, values: FloatArray, mean: FloatArray, rows: BoolArray, lags: int
    ) -> FloatArray:
        """Return √(rate + dispersion × rate²), the NB2 model, by the method of moments."""
        rates: FloatArray = _shrink_toward_mean(np.maximum(mean, 0), values[rows]) + 1e-4
        squared_rates: FloatArray = np.square(rates)
        excess_variances: FloatArray = np.square(values - rates) - rates
        dispersion = np.mean(excess_variances[rows] / squared_rates[rows])
        overdispersion: Any = max(dispersion, 0.0)
        variances: FloatArray = rates + overdispersion * squared_rates
        return np.sqrt(variances)

    def compute_losses(self, values: FloatArray, mean: FloatArray, scale: FloatArray) -> FloatArray:
        """Return the losses of whichever distribution fits `values` better."""
        rates = _calibrate_low_rates(mean, values)
        losses = compute_negative_binomial_losses(values, rates)
        errors: FloatArray = np.abs(values - mean)
        variance = errors @ errors / len(values)
        if variance >= rates.mean():
            return losses
        # Sheppard's correction: rounding adds a variance of 1/12.
        latent_variance = max(variance - 1 / 12, 0.01)
        deviation = np.sqrt(latent_variance)
        bounds: FloatArray = np.array([[0.5], [-0.5]]) - errors
        upper, lower = special.ndtr(bounds / deviation)
        probabilities: FloatArray = np.maximum(upper - lower, 1e-6)
        normal_losses: FloatArray = -np.log(probabilities)
        return normal_losses if normal_losses.sum() < losses.sum() else losses


class BitLengthLikelihood(CountLikelihood):
    """The bit length of a count, which like a logarithm has a nearly constant variance."""

    def estimate_scale(
        self, values: FloatArray, mean: FloatArray, rows: BoolArray, lags: int
    ) -> FloatArray:
        """Return 1 for each bin of `values`."""
        return np.ones(len(values))


def select_likelihood(series: TransformedSeries, transform: int) -> Likelihood:
    """Return the likelihood for `series` under `transform`, one of `TRANSFORMS`."""
    if not series.is_count:
        return GaussianLikelihood()
    if series.transforms[transform].max() <= 1:
        return BernoulliLikelihood()
    return BitLengthLikelihood() if transform == SIGNED_SQRT else CountLikelihood()


def normalize_te(
    te: FloatArray, entropy: FloatArray | float, is_count: BoolArray | bool
) -> FloatArray:
    """Express TE as a fraction, from 0 to 1, of the uncertainty that the restricted model leaves.

    For counts that is TE / entropy. A differential entropy depends on the unit, so for real values
    it is the fraction of the variance, 1 − exp(−2 TE). The arguments are broadcast.

    Args:
        te: Transfer entropy in nats per bin.
        entropy: The restricted model's conditional entropy in nats per bin.
        is_count: Whether the target is a count.
    """
    positive_entropy: FloatArray = np.maximum(entropy, 1e-9)
    entropy_fraction: FloatArray = te / positive_entropy
    variance_fraction: FloatArray = -np.expm1(-2 * te)
    return np.where(is_count, entropy_fraction.clip(max=1), variance_fraction)


def compute_negative_binomial_losses(values: FloatArray, rates: FloatArray) -> FloatArray:
    """Compute each row's negative log-likelihood in nats, at the maximum-likelihood shape.

    Args:
        values: (row,), the counts.
        rates: (row,), their positive predicted means.
    """
    distinct, frequencies = np.unique_counts(values)
    log_shape = _fit_log_shape(values, rates, distinct, frequencies)
    shape = math.exp(log_shape)
    log_rising_factorials: FloatArray = special.gammaln(distinct + shape) - special.gammaln(shape)
    scaled_terms: FloatArray = log_rising_factorials - distinct * log_shape
    distinct_terms: FloatArray = special.gammaln(distinct + 1) - scaled_terms
    count_terms: FloatArray = distinct_terms[np.searchsorted(distinct, values)]
    log_inflation: FloatArray = np.log(1 + rates / shape)
    dispersion_terms: FloatArray = (values + shape) * log_inflation
    rate_terms: FloatArray = values * np.log(rates)
    return count_terms + dispersion_terms - rate_terms


def _fit_log_shape(
    values: FloatArray, rates: FloatArray, distinct: FloatArray, frequencies: IntArray
) -> float:
    """Fit the negative binomial's log shape by Newton's method, from the moment estimate."""
    errors: FloatArray = values - rates
    excess_variance = errors @ errors - values.sum()
    moment_shape = rates @ rates / max(excess_variance, 1e-9)
    max_initial_shape = _MAX_INITIAL_SHAPE_RATIO * (1 + rates.mean())
    log_shape = max(math.log(min(moment_shape, max_initial_shape)), _MIN_LOG_SHAPE)
    for _ in range(_MAX_NEWTON_STEPS):
        shape = math.exp(log_shape)
        totals: FloatArray = rates + shape
        probabilities: FloatArray = rates / totals
        scaled_errors: FloatArray = errors / totals
        digammas: FloatArray = special.digamma(distinct + shape) - special.digamma(shape)
        trigammas: FloatArray = special.zeta(2, distinct + shape) - special.zeta(2, shape)
        digamma_sum, trigamma_sum = digammas @ frequencies, trigammas @ frequencies
        log_sum, error_sum = np.log(totals / shape).sum(), scaled_errors.sum()
        gradient = shape * (log_sum + error_sum - digamma_sum)
        rate_curvature = probabilities.sum() + error_sum - scaled_errors @ probabilities
        curvature = gradient - shape * (rate_curvature + shape * trigamma_sum)
        # The floor on the curvature limits a step to 1.
        proposal = log_shape - gradient / max(curvature, abs(gradient) + 1e-9)
        step = min(max(proposal, _MIN_LOG_SHAPE), _MAX_LOG_SHAPE) - log_shape
        log_shape += step
        if abs(step) < _STEP_TOLERANCE or abs(step * gradient) < _IMPROVEMENT_TOLERANCE_NATS:
            break
    return log_shape


def _shrink_toward_mean(predictions: FloatArray, values: FloatArray) -> FloatArray:
    """Shrink `predictions` toward the mean of `values`, so that no poor one gets a huge weight."""
    return (1 - _RATE_SHRINKAGE) * predictions + _RATE_SHRINKAGE * values.mean()


def _calibrate_low_rates(rates: FloatArray, values: FloatArray) -> FloatArray:
    """Replace predicted `rates` that are near 0, or negative, by the mean of their `values`."""
    threshold = _MIN_RATE_FRACTION * values.mean() + 1e-9
    is_low = rates < threshold
    # Half an event is added, as by Jeffreys' prior, at the threshold's rate.
    event_count = values[is_low].sum() + 0.5
    exposure = np.count_nonzero(is_low) + 0.5 / threshold
    return np.where(is_low, event_count / exposure, rates)
