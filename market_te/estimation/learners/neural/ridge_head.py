"""A network's linear head, solved by ridge regression with generalized cross-validation (GCV)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from market_te.core.array_types import FloatArray, IntArray

# The penalties per row that GCV chooses among.
_RIDGE_PENALTIES = np.array([[1e-4], [1e-3], [1e-2], [0.1], [1.0], [10.0]])


@dataclass(frozen=True)
class SufficientStatistics:
    """The sums over rows from which a linear regression is solved or scored.

    Attributes:
        gram: (feature, feature), the products of the centred features.
        cross_products: (feature,), the products of the features and the centred labels.
        label_sum_of_squares: The sum of the squared labels.
        row_count: The number of rows.
    """

    gram: FloatArray
    cross_products: FloatArray
    label_sum_of_squares: float
    row_count: int

    @classmethod
    def from_rows(
        cls, features: FloatArray, labels: FloatArray, rows: IntArray
    ) -> SufficientStatistics:
        """Sum over the indices `rows` of `features` (feature, time) and `labels` (time,)."""
        features, labels = features.take(rows, axis=1), labels[rows]
        sums: FloatArray = (features @ np.ones_like(labels)).astype(np.float64)
        gram: FloatArray = features @ features.T - np.outer(sums, sums / len(rows))
        cross_products: FloatArray = features @ (labels - labels.mean())
        return cls(gram, cross_products, float(labels @ labels), len(rows))

    @classmethod
    def from_groups(cls, groups: Sequence[SufficientStatistics]) -> SufficientStatistics:
        """Add up the statistics of `groups` of rows, each of which keeps its own intercept."""
        return cls(
            np.sum([group.gram for group in groups], axis=0),
            np.sum([group.cross_products for group in groups], axis=0),
            sum(group.label_sum_of_squares for group in groups),
            sum(group.row_count for group in groups),
        )


def solve_ridge(statistics: SufficientStatistics, prior_scales: FloatArray) -> FloatArray:
    """Return the ridge coefficients (feature,) under the penalty with the lowest GCV error.

    Args:
        statistics: The sums over the training rows.
        prior_scales: (feature,), each coefficient's relative prior standard deviation.
    """
    scaled_gram: FloatArray = statistics.gram * np.outer(prior_scales, prior_scales)
    eigenvalues, eigenvectors = np.linalg.eigh(scaled_gram)
    scale_column = prior_scales[:, None]
    directions: FloatArray = eigenvectors * scale_column
    spectrum: FloatArray = np.maximum(eigenvalues, 0)
    projections: FloatArray = statistics.cross_products @ directions
    # Each of the following has a row, or a value, for each penalty.
    inverses: FloatArray = 1 / (spectrum + statistics.row_count * _RIDGE_PENALTIES)
    shrinkage: FloatArray = spectrum * inverses
    explained: FloatArray = np.square(projections) @ (inverses * (2 - shrinkage)).T
    residual_sums: FloatArray = statistics.label_sum_of_squares - explained
    mean_leverages: FloatArray = inverses @ spectrum / statistics.row_count
    gcv_errors: FloatArray = residual_sums / np.square(1 - mean_leverages)
    return directions @ (projections * inverses[gcv_errors.argmin()])
