"""Quantization of an edge's few inputs, so that trees fit and predict once per distinct cell."""

from collections.abc import Callable

import numpy as np
import pandas

from market_te.core.array_types import FloatArray, IntArray

_MAX_LEVEL = 255
# Half of the levels lie within this many standard deviations. There they are four times as fine as
# the trees' histogram bins. With levels as coarse as those bins, a sine's TE is 0.005 nats lower.
_HALF_SATURATION = 2


def quantize_points(points: FloatArray) -> FloatArray:
    """Round the standardized `points` (row, column) to softsign levels, which are finest near 0."""
    levels_per_unit: FloatArray = _MAX_LEVEL / (_HALF_SATURATION + np.abs(points))
    return np.rint(points * levels_per_unit)


class QuantizedCells:
    """Rows grouped by their quantized inputs.

    Tasks without context have too many columns for rows to repeat. Their rows are not quantized,
    and each is a cell of its own.

    Attributes:
        points: (cell, column), each cell's inputs.
        cell_indices: (row,), each row's cell.
        row_counts: (cell,), each cell's number of rows.
    """

    def __init__(self, points: FloatArray, has_context: bool) -> None:
        """Group `points` (row, column), whose first column is context if `has_context`."""
        row_indices = np.arange(len(points))
        self.points = points
        self.cell_indices: IntArray = row_indices
        self._has_context = has_context
        if has_context:
            levels = quantize_points(points)
            self.cell_indices, distinct_keys = pandas.factorize(_encode_levels(levels))
            representative_rows = np.empty(len(distinct_keys), np.intp)
            representative_rows[self.cell_indices] = row_indices
            self.points = levels[representative_rows]
        self.row_counts = np.bincount(self.cell_indices)

    def sum_labels(self, labels: FloatArray) -> FloatArray:
        """Return the sum of `labels` (row,) in each cell."""
        return np.bincount(self.cell_indices, labels).astype(np.float64, copy=False)

    def compute_attribution(self, predict: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Return the output of `predict`, a function of (point, column), for each cell.

        With context, only the source's contribution is returned: the output less the output with
        the source's inputs at 0, centred over the rows.
        """
        if not self._has_context:
            return predict(self.points)
        reference_points = np.zeros((2 * _MAX_LEVEL + 1, self.points.shape[1]), self.points.dtype)
        reference_points[:, 0] = np.arange(-_MAX_LEVEL, _MAX_LEVEL + 1)
        outputs = predict(np.concatenate([reference_points, self.points]))
        reference_indices = self.points[:, 0].astype(np.intp) + _MAX_LEVEL
        attribution: FloatArray = outputs[len(reference_points) :] - outputs[reference_indices]
        return attribution - np.average(attribution, weights=self.row_counts)


def _encode_levels(levels: FloatArray) -> IntArray:
    """Encode each row of `levels` as the digits of one integer."""
    keys: IntArray = np.zeros(len(levels), np.int64)
    radix = 2 * _MAX_LEVEL + 1
    for column in levels.T:
        keys = keys * radix + column.astype(np.int64)
    return keys
