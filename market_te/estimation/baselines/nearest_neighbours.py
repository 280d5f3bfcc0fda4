"""Brute-force distances between rows, in blocks. In so many dimensions a k-d tree is no faster."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from scipy.spatial.distance import cdist

from market_te.core.array_types import FloatArray
from market_te.estimation.baselines.pairwise import TargetSample

NEIGHBOUR_COUNT = 4
_DISTANCES_PER_BLOCK = 1 << 20


def create_jitter_rng(seed: int) -> np.random.Generator:
    """Return a child of the stream of `seed`, from which the caller may have drawn the data."""
    return np.random.default_rng(seed).spawn(1)[0]


def build_subspaces(
    sample: TargetSample, source_past: FloatArray, jitter: float = 0.0
) -> list[FloatArray]:
    """Return the target's present, the conditioning past and the source's past, as (row, column).

    Args:
        sample: The target's rows.
        source_past: (row, lag).
        jitter: The standard deviation of Gaussian noise that is added to break ties.
    """
    rng = create_jitter_rng(sample.method.seed)
    subspaces = [
        values.reshape(len(source_past), -1)
        for values in (sample.present, sample.conditioning_past, source_past)
    ]
    return [subspace + jitter * rng.normal(size=subspace.shape) for subspace in subspaces]


def iterate_distance_blocks(
    subspaces: Sequence[FloatArray], metric: Literal["chebyshev", "sqeuclidean"] = "chebyshev"
) -> Iterator[list[FloatArray]]:
    """Compute all distances between rows, a block of rows at a time.

    Args:
        subspaces: Arrays (row, column) with the same rows.
        metric: The distance, by scipy's name.

    Yields:
        For each subspace, (row in the block, any row). A row's distance to itself is infinite.
    """
    row_count = len(subspaces[0])
    block_count = math.ceil(row_count**2 / _DISTANCES_PER_BLOCK)
    for rows in np.array_split(np.arange(row_count), block_count):
        blocks = [cdist(subspace[rows], subspace, metric) for subspace in subspaces]
        for block in blocks:
            block[np.arange(len(rows)), rows] = np.inf
        yield blocks


def compute_neighbour_radii(distances: FloatArray) -> FloatArray:
    """Return (row, 1): the `NEIGHBOUR_COUNT`-th smallest of each row of `distances`."""
    return np.partition(distances, NEIGHBOUR_COUNT - 1, axis=1)[:, NEIGHBOUR_COUNT - 1, None]
