"""The grouping of rows into quantized cells."""

import numpy as np

from market_te.estimation.learners.quantization import QuantizedCells, quantize_points


def test_cell_attribution_matches_row_attribution():
    def predict(levels):
        return np.sin(levels @ [0.1, 0.2, 0.3])

    points = np.random.default_rng(0).poisson(0.7, (500, 3)).astype(np.float32) - 0.7
    cells, levels = QuantizedCells(points, has_context=True), quantize_points(points)
    expected = predict(levels) - predict(levels * [1, 0, 0])
    actual = cells.compute_attribution(predict)[cells.cell_indices]
    assert len(cells.points) == len(np.unique(points, axis=0)) < 100
    np.testing.assert_allclose(actual, expected - expected.mean())


def test_quantization_error_is_negligible_for_steep_function():
    """The rounding variance, as a fraction of the noise variance, is twice the nats lost."""
    points = np.random.default_rng(0).normal(size=(20_000, 2)).astype(np.float32) * [0, 1]
    cells, values = QuantizedCells(points, has_context=True), 1.5 * np.sin(2 * points[:, 1])
    cell_means = (cells.sum_labels(values) / cells.row_counts)[cells.cell_indices]
    assert np.var(values - cell_means) / 2 < 0.0005
