"""The sparse component's posterior under Johnstone and Silverman's quasi-Cauchy prior."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from market_te.core.array_types import FloatArray
from market_te.estimation.screening.harmonic_mean_p_value import exponentiate_relative_to_max
from market_te.estimation.screening.score_statistics import ScoreStatistics

# Below this z the quasi-Cauchy formulas are at their limits, and lose precision.
_MIN_Z = 0.1
# Below this exponent, 1 − exp(x) rounds to 1 in single precision.
_MIN_EXPONENT = -20
# Under the prior this fraction of sparse edges reach a z of 4.5, about the detection threshold.
_DETECTED_FRACTION = 0.18


@dataclass(frozen=True)
class SparsePosterior:
    """Each pair's posterior for an edge beyond the structured component.

    Attributes:
        probability: That it has such an edge.
        mean_nats: The expected log-likelihood ratio that this edge adds, if it exists.
        variance: Of that log-likelihood ratio.
    """

    probability: FloatArray
    mean_nats: FloatArray
    variance: FloatArray


def compute_sparse_posterior(
    residual: ScoreStatistics, structured_z: FloatArray, weights: FloatArray, edge_fraction: float
) -> SparsePosterior:
    """Compute the posterior under a spike-and-slab prior with a quasi-Cauchy slab.

    A sparse edge acts in one test, drawn by `weights`. The slab's heavy tail leaves a strong edge
    almost unshrunk.

    Args:
        residual: The statistics less the structured component.
        structured_z: (..., pair, hypothesis), the structured component's part of each z.
        weights: (..., sign, hypothesis).
        edge_fraction: The fraction of pairs in which a sparse edge was detected.
    """
    # These arrays are the largest of a block. Rebinding a name frees its previous array.
    magnitude: FloatArray = np.maximum(np.abs(residual.z), _MIN_Z)
    z_squared: FloatArray = np.square(magnitude)
    # The slab's marginal density is proportional to (1 − exp(−z² / 2)) / z².
    numerator: FloatArray = np.maximum(z_squared / -2, _MIN_EXPONENT)
    numerator = 1 - np.exp(numerator)
    odds: FloatArray = np.log(numerator / z_squared)
    odds = z_squared / 2 + odds + residual.compute_log_weights(weights)
    log_maximum, odds = exponentiate_relative_to_max(odds)
    total_odds: FloatArray = odds.sum(axis=-1)
    log_prior_odds = np.log(edge_fraction / _DETECTED_FRACTION)
    log_bayes_factor: FloatArray = log_maximum + np.log(total_odds)
    probability: FloatArray = special.expit(log_bayes_factor + log_prior_odds)

    # The posterior mean of each test's z, if that test is the one that acts.
    posterior_z: FloatArray = magnitude / numerator - 2 / magnitude
    posterior_z = structured_z + np.sign(residual.z) * posterior_z
    added_nats: FloatArray = np.square(posterior_z) - np.square(structured_z)
    added_nats /= 2
    mean_nats: FloatArray = np.vecdot(odds, added_nats) / total_odds
    second_moments: FloatArray = np.square(added_nats) + compute_nats_variance(posterior_z, 1.0)
    second_moment: FloatArray = np.vecdot(odds, second_moments) / total_odds
    return SparsePosterior(probability, mean_nats, second_moment - np.square(mean_nats))


def compute_nats_variance(z: FloatArray, noise_variance: FloatArray | float) -> FloatArray:
    """Return the variance of z² / 2, where `z` has normal noise of `noise_variance`."""
    return np.square(z) * noise_variance + noise_variance**2 / 2
