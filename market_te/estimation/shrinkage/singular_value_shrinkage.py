"""The low-rank component of a noisy matrix, by optimal singular value shrinkage."""

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.estimation.shrinkage.bilinear_regression import estimate_robust_deviation

# Enough for the market and each of its 11 sectors.
_MAX_RANK = 16
# Each iteration ignores the pairs with a larger residual z, or a few strong edges that share a row
# or a column would create a component, and lend it to pairs that have no edge.
_MAX_RESIDUAL_Z = 4
_ITERATION_COUNT = 6


def estimate_low_rank_component(z: FloatArray, pair_mask: BoolArray) -> FloatArray:
    """Return the low-rank component of `z` [source, target], which is known only on `pair_mask`.

    Gavish and Donoho's shrinker for noise of variance 1 sets singular values to 0 up to the largest
    of the noise, which is about 2√tickers and varies by less than 1.
    """
    low_rank: FloatArray = np.zeros(z.shape, np.float32)
    bulk_edge = 2 * np.sqrt(len(z)) + 1
    right_vectors = np.random.default_rng(0).standard_normal((_MAX_RANK, len(z)), np.float32)
    for _ in range(_ITERATION_COUNT):
        residual: FloatArray = z - low_rank
        scale = max(estimate_robust_deviation(residual[pair_mask]), 1)
        is_inlier: BoolArray = np.abs(residual) <= _MAX_RESIDUAL_Z * scale
        imputed: FloatArray = np.where(pair_mask & is_inlier, z, low_rank)
        # One step of subspace iteration, from the previous iteration's singular vectors.
        basis, _ = np.linalg.qr(imputed @ right_vectors.T)
        left_vectors, values, right_vectors = np.linalg.svd(basis.T @ imputed, full_matrices=False)
        excess: FloatArray = np.square(values) - bulk_edge**2
        shrunk_values: FloatArray = np.sqrt(np.maximum(excess, 0), dtype=np.float32)
        low_rank = basis @ (left_vectors * shrunk_values) @ right_vectors
    return low_rank * pair_mask
