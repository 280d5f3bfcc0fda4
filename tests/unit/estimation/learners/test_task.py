"""A learning task's folds and its test for nonlinearity."""

import numpy as np
import pytest

from market_te.estimation.autoregression.least_squares import LeastSquaresFit
from market_te.estimation.learners import task as task_module
from market_te.estimation.learners.task import Fold, LearningTask
from tests.support import naive


def simulate_task(column_count, has_context):
    rng = np.random.default_rng(column_count)
    inputs, rows = rng.normal(size=(column_count, 900)).astype(np.float32), rng.random(900) > 0.2
    response = 0.4 * inputs[int(has_context)] * inputs[-1] + rng.normal(size=900)
    fit = LeastSquaresFit.from_inputs(response, np.ones(900), rows, inputs)
    return LearningTask(fit, inputs, inputs, 1, has_context)


@pytest.mark.parametrize(
    ("column_count", "has_context"), [(1, False), (2, True), (4, True), (5, False)]
)
def test_nonlinearity_statistic_matches_naive_reference(monkeypatch, column_count, has_context):
    task = simulate_task(column_count, has_context)
    rows = task.regression.rows
    levels = np.digitize(task.inputs[:, rows], [-1.5, -0.75, 0, 0.75, 1.5])
    expected_nats = naive.compute_nonlinearity_nats(levels, task.labels[rows], int(has_context))
    monkeypatch.setattr(task_module, "_NONLINEARITY_THRESHOLD_NATS", expected_nats - 0.01)
    assert task.is_nonlinear()
    monkeypatch.setattr(task_module, "_NONLINEARITY_THRESHOLD_NATS", expected_nats + 0.01)
    assert not task.is_nonlinear()


@pytest.mark.parametrize("index", [0, 1])
def test_training_and_validation_rows_partition_fitted_rows(index):
    task = simulate_task(1, has_context=False)
    fold = Fold([task], index)
    rows = np.concatenate([fold.get_training_rows(task), fold.get_validation_rows(task)])
    np.testing.assert_array_equal(np.sort(rows), np.flatnonzero(task.regression.rows))
