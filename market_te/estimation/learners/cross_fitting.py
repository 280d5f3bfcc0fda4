"""The interface of a learner, and the two-fold cross-fitting and early stopping that all share."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray
from market_te.estimation.autoregression.least_squares import LeastSquaresFit
from market_te.estimation.learners.regularization import ScoredModel
from market_te.estimation.learners.task import Fold, LearningTask
from market_te.estimation.registry import load_estimator

# Fitting one more coefficient costs half a nat out of sample. A model must gain that for each task.
_COEFFICIENT_COST_NATS = 0.5
# A training stage that gains less than this on the validation rows is not significant: z < 2.
_MIN_IMPROVEMENT_NATS = 2.0


class FoldModel(ScoredModel, Protocol):
    """A model of one fold. Its `score` is on the validation rows, with its output best scaled."""

    @property
    def hyperparameter_index(self) -> int:
        """Which of the learner's hyperparameter sets it was trained with."""

    def predict_validation_rows(self) -> list[FloatArray]:
        """Return the centred output on the validation rows, for each of the fold's tasks."""


# The `fit_fold` of a learner's module. It takes a hyperparameter index, or `None` to tune.
type Learner = Callable[[Fold, EstimationMethod, int | None], FoldModel]


def load_learner(method: EstimationMethod) -> Learner:
    """Import the learner that `method` names, and with it LightGBM or torch."""
    learner: Learner = load_estimator(method).fit_fold
    return learner


def cross_fit_tasks(
    tasks: Sequence[LearningTask], method: EstimationMethod
) -> list[LeastSquaresFit]:
    """Add a learner's out-of-sample output to each task's regression, where that improves it.

    A task that is clearly nonlinear gets a model of its own. The others have too little signal to
    learn from alone, and share one.

    Args:
        tasks: Tasks that all have context, or all have none.
        method: Names the learner. If it is not two-stage, the regressions are returned unchanged.

    Returns:
        A fit for each of `tasks`.
    """
    fits = {task: task.regression for task in tasks}
    if method.is_two_stage:
        nonlinear_tasks = [task for task in tasks if task.is_nonlinear()]
        if pooled_tasks := [task for task in tasks if task not in nonlinear_tasks]:
            fits |= _cross_fit_group(pooled_tasks, method)
        for task in nonlinear_tasks:
            fits |= _cross_fit_group([task], method)
    return list(fits.values())


def _cross_fit_group(
    tasks: Sequence[LearningTask], method: EstimationMethod
) -> dict[LearningTask, LeastSquaresFit]:
    """Cross-fit one model to `tasks`. Return no fits if the first fold gains too little."""
    fit_fold = load_learner(method)
    first_model = fit_fold(Fold(tasks, 0), method, None)
    # Most effects are linear, and the first fold shows that. Each fold costs one coefficient.
    if first_model.score * tasks[0].regression.rows.sum() < 2 * _COEFFICIENT_COST_NATS:
        return {}
    second_model = fit_fold(Fold(tasks, 1), method, first_model.hyperparameter_index)
    first_outputs = first_model.predict_validation_rows()
    second_outputs = second_model.predict_validation_rows()
    fits = {}
    for task, first_output, second_output in zip(tasks, first_outputs, second_outputs, strict=True):
        # The folds may have trained for different lengths, so each gets its own coefficient.
        columns = np.zeros((2, len(task.labels)), np.float32)
        columns[0, task.fold_rows[1]] = first_output
        columns[1, task.fold_rows[0]] = second_output
        is_predictive = columns @ task.labels > 0
        fits[task] = task.regression.add_columns(columns[is_predictive])
    return fits


def compute_gaussian_score(
    cross_product: float, output_sum_of_squares: float, label_sum_of_squares: float
) -> float:
    """Compute −½ ln(1 − R²): the nats per row that a model's best-scaled output gains.

    Args:
        cross_product: The sum over rows of output × label. A negative one scores 0.
        output_sum_of_squares: The sum of the squared outputs.
        label_sum_of_squares: The sum of the squared labels.
    """
    r_squared = max(cross_product, 0) ** 2 / (output_sum_of_squares * label_sum_of_squares + 1e-9)
    return -0.5 * math.log1p(-min(r_squared, 1 - 1e-9))


def train_with_early_stopping[Model: ScoredModel](
    stage_steps: Sequence[int], validation_row_count: int, train: Callable[[int], Model]
) -> Model:
    """Train in stages for as long as the validation score improves significantly.

    Args:
        stage_steps: The number of training steps in each stage.
        validation_row_count: The number of rows that a model's `score` is a mean over.
        train: Continues training for a number of steps, and returns a checkpoint.

    Returns:
        The checkpoint with the highest score, which need not be the last.
    """
    best, previous_score = train(stage_steps[0]), 0.0
    for step_count in stage_steps[1:]:
        if (best.score - previous_score) * validation_row_count < _MIN_IMPROVEMENT_NATS:
            break
        previous_score = best.score
        best = max(best, train(step_count), key=lambda model: model.score)
    return best
