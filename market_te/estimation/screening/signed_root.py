"""Signed root likelihood-ratio statistics from sums of source × residual.

Under the null hypothesis their tails are at most normal, on sparse and bursty series too.
"""

import numpy as np
from scipy import special

from market_te.core.array_types import BoolArray, FloatArray

# Added to a denominator that may be 0.
EPSILON = 1e-9
# Below this excess the Poisson correction is 1 to within a percent, and loses precision.
_MIN_EXCESS_VARIANCE = 0.02
# Noise exceeds this z for one source in a thousand. No single lag may count for more.
_DIFFUSE_Z = 3.5


def compute_signed_roots(
    sums: FloatArray, squares: FloatArray, null_variance: FloatArray, is_count: bool
) -> FloatArray:
    """Standardize score statistics.

    A real-valued target gives a self-normalized sum (White's heteroskedasticity-consistent
    variance, but at least `null_variance`), so bursts that coincide without agreeing in direction
    are no evidence. For counts, coinciding is the evidence: the excess of `squares` gives the size
    of the jumps, and the sum gets the Poisson tail of such jumps, as in Bennett's inequality. For
    two sparse 0/1 series that is the G-test.

    Args:
        sums: The sum over time of source × residual, for each test.
        squares: The sum over time of its square.
        null_variance: The permutation variance of `sums`, or the mean of `squares` over all lags if
            the two series are active at the same times.
        is_count: Whether the target is a count.
    """
    if not is_count:
        deviation: FloatArray = np.maximum(squares, null_variance)
        deviation = np.sqrt(deviation)
        return sums / deviation
    ratio: FloatArray = np.maximum(squares / null_variance, 1 + _MIN_EXCESS_VARIANCE)
    excess: FloatArray = ratio - 1
    # Bennett's function h(u) = (1 + u) log(1 + u) − u. Rebinding the name frees each intermediate.
    scale: FloatArray = np.log(ratio) * ratio - excess
    scale *= 2 / null_variance
    scale = np.sqrt(scale)
    return scale / excess * sums


def compute_joint_roots(
    sums: FloatArray, squares: FloatArray, null_variance: FloatArray, is_count: bool
) -> FloatArray:
    """Combine the tests under one or three orthonormal basis functions into one signed root.

    Three give the root of a chi-squared statistic. If a source is most active under one function,
    the tests are not independent; dividing all by the largest variance allows for that.

    Args:
        sums: (basis function, ...), as for `compute_signed_roots`.
        squares: (basis function, ...), likewise.
        null_variance: (basis function, ...), likewise.
        is_count: Whether the target is a count.
    """
    if len(sums) == 1:
        return compute_signed_roots(sums[0], squares[0], null_variance[0], is_count)
    roots = compute_signed_roots(sums, squares.max(axis=0), null_variance.max(axis=0), is_count)
    chi_squared: FloatArray = np.square(roots).sum(axis=0)
    return np.copysign(np.sqrt(chi_squared), sums[0])


def convert_to_normal(roots: FloatArray, degrees_of_freedom: int) -> FloatArray:
    """Return the z with the tails of `roots`, signed chi values of 1 or 3 `degrees_of_freedom`."""
    if degrees_of_freedom == 1:
        return roots
    half_square: FloatArray = np.square(roots) / 2
    # The chi-squared survival function for 3 degrees of freedom, scaled by exp(x / 2).
    normal_term: FloatArray = special.erfcx(np.sqrt(half_square))
    density_term: FloatArray = np.sqrt(half_square / np.pi)
    scaled_tail: FloatArray = normal_term + 2 * density_term
    log_tail: FloatArray = np.log(scaled_tail) - half_square
    z: FloatArray = special.ndtri_exp(log_tail - np.log(2))
    return np.copysign(z, roots)


def is_diffuse(z: FloatArray) -> BoolArray:
    """Test `z` (lag, ...) for an effect at many lags that is too weak for any one to be selected.

    This is a portmanteau (Box–Pierce) test: the squares sum to a chi-squared statistic with one
    degree of freedom per lag.
    """
    squares: FloatArray = np.minimum(np.square(z), _DIFFUSE_Z**2)
    null_deviation: np.float64 = np.sqrt(2 * len(z))
    threshold = len(z) + _DIFFUSE_Z * null_deviation
    return squares.sum(axis=0) > threshold
