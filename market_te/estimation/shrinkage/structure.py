"""Shrinkage of each pair's effect toward the structure that a window's pairs share.

An effect is a partial correlation times √rows, so half its square is TE × rows. The matrix of
effects is the sum of a structured component, a remainder and noise. The structured component has a
low-rank term, as where fast tickers lead slow ones, and a term in the same-bin correlation, as
where only related tickers move each other. Two random halves of the window's bins show whether
that component is real, and how much of the remainder is.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from market_te.core.array_types import BoolArray, FloatArray
from market_te.estimation.screening.signed_root import EPSILON
from market_te.estimation.shrinkage.bilinear_regression import (
    OUTLIER_Z,
    BilinearFit,
    estimate_robust_deviation,
    fit_bilinear_model,
)
from market_te.estimation.shrinkage.singular_value_shrinkage import estimate_low_rank_component

# The structured component is dropped if one half's fit predicts the other half with less than the
# first z, and kept whole from the second. Otherwise noise would rank pairs by their correlation.
_MIN_STRUCTURE_Z, _CERTAIN_STRUCTURE_Z = 2, 4
# Beyond this many standard deviations of the window's remainders, which one in twenty reaches, a
# remainder is shrunk less and less (Breiman's non-negative garrote).
_GARROTE_Z = 2
# The market's noise is in all the pairs, so averaging leaves this fraction of a pair's noise
# variance in the structured component: `benchmarks/direct.py errors` checks it.
_SHARED_NOISE_FRACTION = 0.5


@dataclass(frozen=True)
class EffectMatrices:
    """A window's measured effects. The first four are [source, target].

    Attributes:
        effect: Each pair's effect.
        noise_scale: Its standard error.
        noise_sample: The effect when each bin gets a random sign. Adding it to `effect`, and
            subtracting it, gives the effects of two random halves of the bins.
        pair_mask: True for the pairs that were measured.
        correlations: (series, series), same-bin. The sources come first and the targets last.
    """

    effect: FloatArray
    noise_scale: FloatArray
    noise_sample: FloatArray
    pair_mask: BoolArray
    correlations: FloatArray


@dataclass(frozen=True)
class ShrunkEffects:
    """Matrices [source, target] in the units of an effect.

    Attributes:
        structured: The structured component.
        mean: That plus the real part of the remainder.
        variance: The expected squared error of `mean`.
    """

    structured: FloatArray
    mean: FloatArray
    variance: FloatArray


def shrink_effects(matrices: EffectMatrices) -> ShrunkEffects:
    """Estimate each pair's true effect from `matrices`."""
    effect, pair_mask = matrices.effect, matrices.pair_mask
    noise_variance: FloatArray = np.square(matrices.noise_scale)
    precision: FloatArray = pair_mask / noise_variance
    covariates = _build_covariates(matrices)
    fit = _fit_structure(effect, precision, covariates)
    halves = [
        _Half.fit(effect + sign * matrices.noise_sample, precision / 2, covariates)
        for sign in (1, -1)
    ]
    structure_z = _compute_structure_z(halves, matrices)
    weight = float(np.interp(structure_z, (_MIN_STRUCTURE_Z, _CERTAIN_STRUCTURE_Z), (0, 1)))
    structured: FloatArray = weight * fit.mean
    remainder_variance = _estimate_remainder_variance(halves, structured, precision)

    remainder: FloatArray = effect - structured
    normal_share: FloatArray = remainder_variance / (remainder_variance + noise_variance)
    remainder_z: FloatArray = remainder / matrices.noise_scale
    threshold = _GARROTE_Z * estimate_robust_deviation(remainder_z[pair_mask])
    squared_z: FloatArray = np.square(remainder_z) + EPSILON
    garrote_share: FloatArray = np.maximum(1 - threshold**2 / squared_z, 0)
    # Where no effect is expected, a large remainder is left to the sparse component's test.
    squared_structured: FloatArray = np.square(structured)
    garrote_share *= squared_structured / (squared_structured + noise_variance)
    share: FloatArray = normal_share + (1 - normal_share) * garrote_share
    structured_variance: FloatArray = fit.variance + _SHARED_NOISE_FRACTION * noise_variance
    return ShrunkEffects(
        structured * pair_mask,
        (structured + share * remainder) * pair_mask,
        share * noise_variance + (1 - share) * weight * structured_variance,
    )


@dataclass(frozen=True)
class _Half:
    """One half's `structured` component, and its `remainder` with outliers clipped."""

    structured: FloatArray
    remainder: FloatArray

    @classmethod
    def fit(cls, effect: FloatArray, precision: FloatArray, covariates: FloatArray) -> _Half:
        """Split `effect`; the other arguments are as for `fit_bilinear_model`."""
        structured = _fit_structure(effect, precision, covariates).mean
        standardized, unit = _standardize_remainder(effect - structured, precision)
        return cls(structured, standardized.clip(-OUTLIER_Z, OUTLIER_Z) * unit)


def _build_covariates(matrices: EffectMatrices) -> FloatArray:
    """Return (2, source, target): a constant, and the same-bin correlation at a similar scale.

    The constant is negative where one ticker moves against the market, so inverting a ticker
    changes only signs.
    """
    ticker_count, last = len(matrices.effect), len(matrices.correlations) - 1
    _, eigenvector = linalg.eigh(matrices.correlations, subset_by_index=(last, last))
    orientation: FloatArray = np.copysign(1, eigenvector[:, 0])
    constant: FloatArray = np.outer(orientation[:ticker_count], orientation[-ticker_count:])
    correlation: FloatArray = matrices.correlations[:ticker_count, -ticker_count:]
    root_mean_square = np.sqrt(np.square(correlation[matrices.pair_mask]).mean()) + EPSILON
    return np.array([constant, correlation / root_mean_square])


def _fit_structure(
    effect: FloatArray, precision: FloatArray, covariates: FloatArray
) -> BilinearFit:
    """Fit the bilinear model, and add any further low-rank terms that stand out of its residual."""
    fit = fit_bilinear_model(effect, precision, covariates)
    standardized, unit = _standardize_remainder(effect - fit.mean, precision)
    low_rank = estimate_low_rank_component(standardized, precision > 0)
    return BilinearFit(fit.mean + low_rank * unit, fit.variance)


def _standardize_remainder(
    remainder: FloatArray, precision: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return `remainder` in units of its standard deviation, and that unit for each pair.

    The unit is at least the noise's standard deviation.
    """
    pair_mask: BoolArray = precision > 0
    inverse_error: FloatArray = np.sqrt(precision)
    z: FloatArray = remainder * inverse_error
    scale = max(estimate_robust_deviation(z[pair_mask]), 1)
    return z / scale, scale * pair_mask / (inverse_error + EPSILON)


def _compute_structure_z(halves: list[_Half], matrices: EffectMatrices) -> float:
    """Return the z with which each half's structured component predicts the other's effects.

    The noise of two pairs has the correlation of their sources times that of their targets.
    """
    ticker_count = len(matrices.effect)
    source_correlations = matrices.correlations[:ticker_count, :ticker_count]
    target_correlations = matrices.correlations[-ticker_count:, -ticker_count:]
    inverse_error: FloatArray = matrices.pair_mask / matrices.noise_scale / np.sqrt(2)
    score = variance = 0.0
    for training, validation in (halves, halves[::-1]):
        prediction: FloatArray = training.structured * inverse_error
        outcome: FloatArray = (validation.structured + validation.remainder) * inverse_error
        score += float(np.vdot(prediction, outcome)) / 2
        by_source, by_target = source_correlations @ prediction, prediction @ target_correlations
        variance += float(np.vdot(by_source, by_target)) / 2
    return float(score / np.sqrt(max(variance, EPSILON)))


def _estimate_remainder_variance(
    halves: list[_Half], structured: FloatArray, precision: FloatArray
) -> FloatArray:
    """Return the variance of each real remainder: a constant, plus a multiple of `structured`².

    The halves' noise is independent, so that variance is the covariance of their remainders.
    """
    regressors: FloatArray = np.array([np.ones_like(structured), np.square(structured)])
    products: FloatArray = halves[0].remainder * halves[1].remainder
    design: FloatArray = (regressors * precision).reshape(2, -1).T
    coefficients, _ = optimize.nnls(design, (products * precision).ravel())
    return np.tensordot(coefficients, regressors, 1)
