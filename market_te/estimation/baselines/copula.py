"""The `copula` estimator: TE as a sum of four copula entropies (Ma 2019), by nearest neighbours.

Equal values share a rank, and a neighbourhood's volume is the product of the fractions of rows that
its sides span. Breaking ties at random would turn a series of mostly zeros into mostly noise.
"""

from functools import partial

import numpy as np
from scipy.special import digamma
from scipy.stats import rankdata

from market_te.core.array_types import FloatArray, IntArray
from market_te.estimation.baselines import pairwise
from market_te.estimation.baselines.nearest_neighbours import (
    build_subspaces,
    compute_neighbour_radii,
    create_jitter_rng,
    iterate_distance_blocks,
)
from market_te.estimation.interface import EstimationInput, PairwiseMatrices

_PRESENT, _CONDITIONING, _SOURCE = range(3)
# The sign and the subspaces of each joint entropy in TE. The entropies' constants cancel.
_ENTROPY_TERMS = (
    (1, (_PRESENT, _CONDITIONING)),
    (1, (_CONDITIONING, _SOURCE)),
    (-1, (_PRESENT, _CONDITIONING, _SOURCE)),
    (-1, (_CONDITIONING,)),
)


def estimate_pairs(inputs: EstimationInput) -> PairwiseMatrices:
    """Estimate the TE of each pair in `inputs` from copula entropies."""
    return pairwise.estimate_pairs(inputs, lambda sample: partial(_estimate_te, sample))


def _estimate_te(sample: pairwise.TargetSample, source_past: FloatArray) -> float:
    rng = create_jitter_rng(sample.method.seed)
    # Jitter of under one rank breaks ties in distance, and leaves equal values adjacent.
    ranks = [
        rankdata(subspace, axis=0) - 0.5 + rng.random(subspace.shape)
        for subspace in build_subspaces(sample, source_past)
    ]
    radius_blocks = [
        [
            compute_neighbour_radii(np.maximum.reduce([distances[index] for index in indices]))
            for _, indices in _ENTROPY_TERMS
        ]
        for distances in iterate_distance_blocks(ranks)
    ]
    radii_by_term = np.concatenate(radius_blocks, axis=1)
    total = 0.0
    for (sign, indices), radii in zip(_ENTROPY_TERMS, radii_by_term, strict=True):
        for column in np.hstack([ranks[index] for index in indices]).T:
            total += sign * digamma(_count_neighbours(column, radii[:, 0])).sum()
    return float(total / len(source_past))


def _count_neighbours(column: FloatArray, radii: FloatArray) -> IntArray:
    """Count the values of `column` strictly within each row's radius, that row's included."""
    sorted_values = np.sort(column)
    open_radii: FloatArray = radii * (1 - 1e-9)
    ends = sorted_values.searchsorted(column + open_radii, "right")
    starts = sorted_values.searchsorted(column - open_radii)
    return ends - starts
