"""The `ckde` estimator: leave-one-out conditional kernel density estimates, Gaussian kernels."""

from functools import partial

import numpy as np
from scipy.special import logsumexp

from market_te.core.array_types import FloatArray
from market_te.estimation.baselines import pairwise
from market_te.estimation.baselines.nearest_neighbours import (
    build_subspaces,
    iterate_distance_blocks,
)
from market_te.estimation.interface import EstimationInput, PairwiseMatrices

# A rare value whose few neighbours are all zeros would get a density near 0, and that one row would
# outweigh all others. So both conditional densities are mixed with the target's marginal density,
# at these odds. That lowers a TE by about this many nats at most.
_MARGINAL_ODDS = 0.05


def estimate_pairs(inputs: EstimationInput) -> PairwiseMatrices:
    """Estimate the TE of each pair in `inputs` as a log ratio of conditional kernel densities."""
    return pairwise.estimate_pairs(inputs, lambda sample: partial(_estimate_te, sample))


def _estimate_te(sample: pairwise.TargetSample, source_past: FloatArray) -> float:
    row_count = len(source_past)
    subspaces = build_subspaces(sample, source_past)
    dimension = sum(subspace.shape[1] for subspace in subspaces)
    bandwidth = row_count ** (-1 / (4 + dimension))  # Scott's rule
    total = 0.0
    for distances in iterate_distance_blocks(subspaces, "sqeuclidean"):
        # The log kernel between each two rows, in each subspace.
        present, conditioning, source = (-block / (2 * bandwidth**2) for block in distances)
        kernel_sums: FloatArray = np.exp(present).sum(axis=1) + 1
        log_marginal: FloatArray = np.log(kernel_sums / row_count) + np.log(_MARGINAL_ODDS)
        for sign, log_weights in ((1, conditioning + source), (-1, conditioning)):
            log_joint: FloatArray = logsumexp(log_weights + present, axis=1)
            log_conditional: FloatArray = log_joint - logsumexp(log_weights, axis=1)
            total += sign * np.logaddexp(log_conditional, log_marginal).sum()
    return float(total / row_count)
