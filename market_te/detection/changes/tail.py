"""The significance, as a z-score, of statistics whose tails are heavier than normal."""

import numpy as np

from market_te.core.array_types import FloatArray

# Every sum counts one extra product of this size, which is about that of two typical scores. In a
# silent segment the residuals are tiny and regular, and would otherwise look like evidence.
_PRIOR_PRODUCT = 0.3
# Chernoff's exponent is maximized over these fractions of the largest tilt that has a finite mean.
_TILT_FRACTIONS = 1 - 0.8 ** np.arange(1, 21)


def sum_cumulants(values: FloatArray) -> FloatArray:
    """Return (3, ...): the cumulants 2, 3 and 4 of centred `values` (..., bin), times the bins.

    The fourth is raised to that of a Poisson variable with the same skewness, if it is lower.
    """
    squares = values**2
    sums = [squares.sum(axis=-1), np.vecdot(squares, values), np.vecdot(squares, squares)]
    second, third, fourth = np.array(sums, np.float64)
    poisson_fourth = third**2 / (second + 1e-12)  # the constant only avoids 0 / 0
    cumulant = np.maximum(fourth - 3 * second**2 / values.shape[-1], poisson_fourth)
    return np.array([second, third, cumulant])


def compute_skellam_z(
    total: FloatArray, second: FloatArray, third: FloatArray, fourth: FloatArray
) -> FloatArray:
    """Return the signed root of the likelihood ratio statistic of a sum with mean 0.

    The sum is modelled as a Skellam variable: jumps of one size, up and down, at two Poisson rates.
    The size and the rates match the three cumulants. With many small jumps the result is
    `total / sqrt(second)`, and with rare jumps in one direction it is the root of the G statistic.

    Args:
        total: The observed sum. All arguments broadcast.
        second: Its variance.
        third: Its third cumulant.
        fourth: Its fourth cumulant, at least 0.
    """
    variance: FloatArray = second + _PRIOR_PRODUCT**2
    jump: FloatArray = np.sqrt((fourth + _PRIOR_PRODUCT**4) / variance)
    rate: FloatArray = variance / jump**2
    # Mirrored so that the deviation is upwards. The bound keeps both rates positive.
    asymmetry: FloatArray = np.clip(np.sign(total) * third / (variance * jump), -0.99, 0.99)
    up_rate: FloatArray = rate * (1 + asymmetry) / 2
    down_rate: FloatArray = rate - up_rate
    net_count: FloatArray = np.abs(total) / jump + up_rate - down_rate
    # The likelihood is largest if the rates are multiplied and divided by `tilt`.
    root: FloatArray = np.sqrt(net_count**2 + 4 * up_rate * down_rate)
    tilt: FloatArray = (net_count + root) / (2 * up_rate)
    log_ratio: FloatArray = net_count * np.log(tilt) - root + rate
    return np.sign(total) * np.sqrt(2 * np.maximum(log_ratio, 0))


def compute_quadratic_form_z(excess: float, weights: FloatArray) -> float:
    """Return the root of twice Chernoff's exponent for Σ weights · (χ² − 1) reaching `excess`.

    Args:
        excess: The observed value, above 0.
        weights: (term,), the non-negative weights of independent χ² terms with 1 degree of freedom.
    """
    tilts: FloatArray = _TILT_FRACTIONS / weights.max()
    terms: FloatArray = np.outer(tilts, weights)
    exponents: FloatArray = tilts * excess + (terms + np.log1p(-terms)).sum(axis=1)
    return float(np.sqrt(max(float(exponents.max()), 0)))
