"""The `knn` estimator: Kraskov–Stögbauer–Grassberger (KSG) conditional mutual information."""

from functools import partial

import numpy as np
from scipy.special import digamma

from market_te.core.array_types import FloatArray
from market_te.estimation.baselines import pairwise
from market_te.estimation.baselines.nearest_neighbours import (
    NEIGHBOUR_COUNT,
    build_subspaces,
    compute_neighbour_radii,
    iterate_distance_blocks,
)
from market_te.estimation.interface import EstimationInput, PairwiseMatrices


def estimate_pairs(inputs: EstimationInput) -> PairwiseMatrices:
    """Estimate the TE of each pair in `inputs` from counts of nearest neighbours."""
    return pairwise.estimate_pairs(inputs, lambda sample: partial(_estimate_te, sample))


def _estimate_te(sample: pairwise.TargetSample, source_past: FloatArray) -> float:
    subspaces = build_subspaces(sample, source_past, jitter=1e-6)
    total = 0.0
    for present, conditioning, source in iterate_distance_blocks(subspaces):
        # Under the maximum norm, a joint space's distance is the largest of its subspaces'.
        without_source: FloatArray = np.maximum(present, conditioning)
        without_present: FloatArray = np.maximum(source, conditioning)
        radii = compute_neighbour_radii(np.maximum(without_source, without_present))
        terms: FloatArray = _compute_count_digammas(conditioning, radii)
        terms -= _compute_count_digammas(without_source, radii)
        terms -= _compute_count_digammas(without_present, radii)
        total += float(terms.sum())
    return float(digamma(NEIGHBOUR_COUNT) + total / len(source_past))


def _compute_count_digammas(distances: FloatArray, radii: FloatArray) -> FloatArray:
    """Return ψ(n + 1) for each row, where n other rows are strictly within its radius."""
    neighbour_counts = np.sum(distances < radii, axis=1)
    return digamma(neighbour_counts + 1)
