"""The test of whether one direction of a pair carries more transfer entropy than the other."""

import numpy as np
from scipy import special

from market_te.core.array_types import FloatArray, IntArray


def compute_lead_p_values(
    te: FloatArray,
    standard_error: FloatArray,
    p_value: FloatArray,
    log_likelihood_ratio: FloatArray,
    row_count: IntArray | FloatArray,
) -> FloatArray:
    """Test the null hypothesis "this is no edge, or it is no stronger than its reverse".

    This is an intersection-union test: the larger of the edge's p-value and that of a one-sided
    Wald test on the square roots of the two TEs. The errors of the square roots are nearly normal
    and do not grow with the TE. Shrinkage could hide a weak reverse edge, so the reverse TE and its
    error are bounded below by those of its best single test.

    Args:
        te: Transfer entropy in nats per bin. All arguments are square, [source, target].
        standard_error: Of `te`.
        p_value: Of each edge.
        log_likelihood_ratio: Of each pair's best test, in nats, summed over its rows.
        row_count: The number of bins that each pair was tested on.

    Returns:
        The p-values [source, target], NaN on the diagonal.
    """
    # The variance of z² / 2 is z² + 1/2, and z² is twice the log-likelihood ratio.
    test_variance: FloatArray = 2 * log_likelihood_ratio + 0.5
    test_error: FloatArray = np.sqrt(test_variance) / row_count
    test_te: FloatArray = log_likelihood_ratio / row_count
    reverse_te: FloatArray = np.maximum(te, test_te).T
    reverse_error: FloatArray = np.maximum(standard_error, test_error).T
    forward_root: FloatArray = np.sqrt(te)
    reverse_root: FloatArray = np.sqrt(reverse_te)
    lower_bound: FloatArray = np.maximum(te - standard_error, 0)
    forward_root_error: FloatArray = forward_root - np.sqrt(lower_bound)
    reverse_root_error: FloatArray = np.sqrt(reverse_te + reverse_error) - reverse_root
    difference_error: FloatArray = np.hypot(forward_root_error, reverse_root_error)
    z: FloatArray = (forward_root - reverse_root) / difference_error
    np.fill_diagonal(z, np.nan)
    return np.maximum(special.ndtr(-z), p_value)
