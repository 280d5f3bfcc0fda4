"""Locality-sensitive hashing. The first bit is the highest, so a code's prefix is a coarser bin."""

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray, IntArray

# A learned bit is one of this many 2-means splits, each of a sample of this many points of a bin.
_CANDIDATE_COUNT, _SPLIT_SAMPLE_SIZE = 12, 16
_FINALIST_COUNT = 3
_LLOYD_ITERATIONS = 2
# Nearest-neighbour estimates take quadratic time, so they are made only in bins up to this size.
_MAX_SMALL_BIN_SIZE = 64
_EXAMINED_BIN_COUNT = 8


def compute_simhash_codes(points: FloatArray, bit_count: int, rng: np.random.Generator) -> IntArray:
    """Hash each point by its side of random hyperplanes through the mean (SimHash).

    Args:
        points: (point, column). Each column is scaled to unit norm.
        bit_count: The number of hyperplanes, up to 62.
        rng: The source of the hyperplanes.
    """
    centred: FloatArray = points - points.mean(axis=0)
    squared_norms: FloatArray = np.einsum("pc,pc->c", centred, centred)
    norms: FloatArray = np.sqrt(squared_norms)[:, None] + 1e-12
    normals: FloatArray = rng.normal(size=(len(norms), bit_count)) / norms
    bits = centred @ normals.astype(points.dtype) > 0
    bit_values = 1 << np.arange(bit_count)[::-1]
    return np.einsum("pb,b->p", bits, bit_values)


def learn_hash_codes(points: FloatArray, bit_count: int, rng: np.random.Generator) -> IntArray:
    """Hash each point by the greedy algorithm in the supplement of Garg et al. (2022).

    Each bit splits the largest bin or, once all are small, the one with the highest entropy.

    Args:
        points: (point, column).
        bit_count: The length of a code, up to 62.
        rng: The source of the candidate splits, and of the jitter that breaks ties.
    """
    points = _standardize_columns(points) + 1e-6 * rng.normal(size=points.shape)
    codes: IntArray = np.zeros(len(points), np.int64)
    for _ in range(bit_count):
        codes = codes << 1 | _learn_next_bit(points, codes, rng)
    return codes


def find_hash_bins(codes: IntArray, indices: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Find the hash bins of some points.

    In many dimensions most points have a unique code, and no other point to mix with. Such a point
    takes the bin of its longest prefix that another point shares.

    Args:
        codes: (point,), every point's hash code.
        indices: The points whose bins to find.

    Returns:
        `order`, which sorts all points by code, and `starts` and `ends`, with a value for each of
        `indices`. The points in a bin are `order[start:end]`.
    """
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
    sorted_codes, query_codes = codes[order], codes[indices]
    starts, ends = np.zeros((2, len(indices)), np.int64)
    singletons = np.arange(len(indices))
    for dropped_bits in range(int(codes.max()).bit_length() + 1):
        prefixes = query_codes[singletons] >> dropped_bits
        starts[singletons] = np.searchsorted(sorted_codes, prefixes << dropped_bits)
        ends[singletons] = np.searchsorted(sorted_codes, (prefixes + 1) << dropped_bits)
        singletons = singletons[ends[singletons] - starts[singletons] < 2]
        if not len(singletons):
            break
    return order, starts, ends


def estimate_differential_entropy(points: FloatArray) -> float:
    """Return the Kozachenko–Leonenko entropy of `points` (point, column), in nats.

    A constant that depends only on the number of columns is omitted.
    """
    if len(points) < 2:
        return -np.inf
    mean_log_distance = np.log(_compute_nearest_distances(points, points)).mean()
    return float(points.shape[1] * mean_log_distance + np.log(len(points) - 1))


def estimate_kl_divergence(points: FloatArray, reference: FloatArray) -> float:
    """Estimate KL(`points` ‖ `reference`), both (point, column), in nats by nearest neighbours."""
    across = _compute_nearest_distances(points, reference)
    within = _compute_nearest_distances(points, points)
    mean_log_ratio = np.log(across / within).mean()
    size_ratio = len(reference) / (len(points) - 1)
    return float(points.shape[1] * mean_log_ratio + np.log(size_ratio))


def _learn_next_bit(points: FloatArray, codes: IntArray, rng: np.random.Generator) -> BoolArray:
    """Return each point's next bit, given the `codes` so far.

    The finalists are the candidate splits that are least redundant with the earlier bits. Of them,
    the one whose two sides diverge most within the small bins is chosen.
    """
    _, bin_indices, bin_sizes = np.unique(codes, return_inverse=True, return_counts=True)
    largest_indices = np.argsort(-bin_sizes, kind="stable")[:_EXAMINED_BIN_COUNT]
    largest_bins = [np.flatnonzero(bin_indices == index) for index in largest_indices]
    members = largest_bins[0]
    if len(members) <= _MAX_SMALL_BIN_SIZE:
        members = max(largest_bins, key=lambda rows: estimate_differential_entropy(points[rows]))
    if len(members) < 2:
        return np.zeros(len(points), np.bool_)
    sample = rng.choice(members, min(_SPLIT_SAMPLE_SIZE, len(members)), replace=False)
    splits = _propose_splits(points, sample, rng)
    entropies = np.array(
        [_compute_conditional_entropy(split, bin_indices, bin_sizes) for split in splits]
    )
    finalists = splits[np.argsort(-entropies, kind="stable")[:_FINALIST_COUNT]]
    small_bins = [rows for rows in largest_bins if len(rows) <= _MAX_SMALL_BIN_SIZE]
    divergences = [
        sum(_compute_split_divergence(points[rows], split[rows]) for rows in small_bins)
        for split in finalists
    ]
    return finalists[np.argmax(divergences)]


def _compute_conditional_entropy(
    split: BoolArray, bin_indices: IntArray, bin_sizes: IntArray
) -> float:
    """Return H(`split` | earlier bits) in nats, from the fraction of ones in each bin."""
    one_fractions: FloatArray = np.bincount(bin_indices, split) / bin_sizes
    probabilities: FloatArray = np.stack([one_fractions, 1 - one_fractions])
    log_probabilities: FloatArray = np.log(probabilities + 1e-300)
    weights: FloatArray = bin_sizes.astype(np.float64)
    terms: FloatArray = weights * probabilities * log_probabilities
    return float(-terms.sum() / bin_sizes.sum())


def _compute_split_divergence(points: FloatArray, split: BoolArray) -> float:
    """Return the KL divergence between the two sides of a bin, or 0 if they are very unequal."""
    if min(split.sum(), (~split).sum()) < max(2, len(split) / 4):
        return 0.0
    return estimate_kl_divergence(points[~split], points[split])


def _propose_splits(points: FloatArray, sample: IntArray, rng: np.random.Generator) -> BoolArray:
    """Return (candidate, point): 2-means clusterings of the `sample`, extended to all `points`."""
    sample_points = points[sample]
    initial_indices = np.array(
        [rng.choice(len(sample_points), 2, replace=False) for _ in range(_CANDIDATE_COUNT)]
    )
    centroids = sample_points[initial_indices.T]
    for _ in range(_LLOYD_ITERATIONS):
        assignments = _assign_clusters(sample_points, centroids)
        weights: FloatArray = np.stack([~assignments, assignments]) + 1e-12
        centroids = weights @ sample_points / weights.sum(axis=-1, keepdims=True)
    return _assign_clusters(points, centroids)


def _assign_clusters(points: FloatArray, centroids: FloatArray) -> BoolArray:
    """Return (candidate, point): whether the second of `centroids` (2, candidate, ·) is nearer."""
    normals: FloatArray = centroids[1] - centroids[0]
    midpoints: FloatArray = centroids.mean(axis=0)
    offsets: FloatArray = (normals * midpoints).sum(axis=-1, keepdims=True)
    return normals @ points.T > offsets


def _compute_nearest_distances(points: FloatArray, reference: FloatArray) -> FloatArray:
    """Return each point's Euclidean distance to the nearest other point in `reference`."""
    point_norms: FloatArray = np.sum(points**2, axis=1)
    reference_norms: FloatArray = np.sum(reference**2, axis=1)
    squared_distances: FloatArray = point_norms[:, None] + reference_norms
    squared_distances -= 2 * points @ reference.T
    if reference is points:
        np.fill_diagonal(squared_distances, np.inf)
    nearest: FloatArray = np.maximum(squared_distances.min(axis=1), 1e-12)
    return np.sqrt(nearest)


def _standardize_columns(points: FloatArray) -> FloatArray:
    deviations: FloatArray = points.std(axis=0) + 1e-12
    return (points - points.mean(axis=0)) / deviations
