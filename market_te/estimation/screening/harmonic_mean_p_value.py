"""Wilson's weighted harmonic mean p-value, which combines dependent tests."""

import math

import numpy as np
from scipy import special

from market_te.core.array_types import FloatArray

# The tests' tails are approximate, and the weights can concentrate on the least accurate. Without
# this factor that one is about at its level on recorded series: `benchmarks/recorded.py nulls`.
_SAFETY_FACTOR = 1.2
_MAX_EXPONENT = 690  # of e, in double precision
# Smaller ratios are negligible, and those below single precision's range are slow to compute.
_MIN_LOG_RATIO = -40
# Börjesson and Sundberg's constants for the normal tail, which they give to within 0.3% at any z.
_TAIL_A, _TAIL_B = 0.339, 5.51


def compute_log_normal_tail(z: FloatArray) -> FloatArray:
    """Return the log of the one-sided normal p-value of each `z`, on the side of its sign."""
    z_squared: FloatArray = np.square(z)
    # The normal hazard rate, and then the denominator of the tail. Rebinding frees each array.
    hazard: FloatArray = np.sqrt(z_squared + _TAIL_B)
    hazard *= _TAIL_A
    hazard += (1 - _TAIL_A) * np.abs(z)
    hazard *= math.sqrt(2 * math.pi)
    return z_squared / -2 - np.log(hazard)


def compute_harmonic_mean_p_values(log_terms: FloatArray, weights: FloatArray) -> FloatArray:
    """Combine each pair's tests into one calibrated p-value.

    The sum x of weight / p has the tail 1 / x under any dependence between the tests, but its bulk
    lies further right, by about the weights' entropy plus log x. That shift is subtracted.

    Args:
        log_terms: (..., pair, hypothesis), log(weight / p) of each test.
        weights: (..., sign, hypothesis), which sum to 1.

    Returns:
        The p-values (..., pair).
    """
    log_maximum, ratios = exponentiate_relative_to_max(log_terms)
    maximum: FloatArray = np.exp(np.minimum(log_maximum, _MAX_EXPONENT))
    total: FloatArray = maximum * ratios.sum(axis=-1) / _SAFETY_FACTOR
    entropy: FloatArray = special.entr(weights).sum(axis=(-2, -1))[..., None]
    shifted: FloatArray = total - entropy - np.log1p(total)
    softplus: FloatArray = np.logaddexp(0, shifted)
    return 1 / (1 + softplus)


def exponentiate_relative_to_max(log_values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the maximum m of `log_values` on its last axis, and exp(log_values − m).

    This is the log-sum-exp shift, which avoids overflow.
    """
    log_maximum: FloatArray = log_values.max(axis=-1)
    log_ratios: FloatArray = log_values - log_maximum[..., None]
    log_ratios = np.maximum(log_ratios, _MIN_LOG_RATIO)
    return log_maximum.astype(np.float64), np.exp(log_ratios)
