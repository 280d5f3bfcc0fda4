"""The `gbm` estimator: gradient-boosted trees from LightGBM. It must not import torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import lightgbm
import numpy as np

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray, IntArray
from market_te.estimation.baselines import paper_recipe
from market_te.estimation.interface import EstimationInput, PairwiseMatrices
from market_te.estimation.learners.cross_fitting import (
    FoldModel,
    compute_gaussian_score,
    train_with_early_stopping,
)
from market_te.estimation.learners.quantization import QuantizedCells, quantize_points
from market_te.estimation.learners.regularization import Perturber
from market_te.estimation.learners.task import Fold, LearningTask, pad_inputs

_DETERMINISTIC_PARAMS = {
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}
_DATASET_PARAMS = _DETERMINISTIC_PARAMS | {
    "max_bin": 63,
    "bin_construct_sample_cnt": 600,  # ten per bin
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "enable_bundle": False,
    "use_missing": False,
}
_RESIDUAL_PARAMS = _DATASET_PARAMS | {
    "metric": "None",
    "boost_from_average": False,
    "min_data_in_leaf": 0,
}
# What the -RC regularizers choose among: medium, strong and weak regularization.
_HYPERPARAMETERS: tuple[dict[str, Any], ...] = (
    {"num_leaves": 8, "lambda_l2": 20, "learning_rate": 0.2},
    {"num_leaves": 4, "lambda_l2": 60, "learning_rate": 0.25},
    {"num_leaves": 16, "lambda_l2": 5, "learning_rate": 0.3},
)
_STAGE_ROUNDS = (3, 9, 16, 32, 64)
_MIN_LEAF_FRACTION, _MIN_LEAF_ROWS = 0.01, 5
_PAPER_LEAVES_AND_ROUNDS = [(leaves, rounds) for leaves in (31, 8, 2) for rounds in (100, 25)]


def fit_fold(fold: Fold, method: EstimationMethod, hyperparameter_index: int | None) -> FoldModel:
    """Boost trees on a fold's training rows, with early stopping on its validation rows.

    Args:
        fold: The tasks that share the model.
        method: Gives the seed and the regularizer.
        hyperparameter_index: The hyperparameter set to use, or `None` for the regularizer's choice.
    """
    trainer = _BoostingTrainer(fold, method)
    if hyperparameter_index is not None:
        return trainer.fit(hyperparameter_index)
    _, model = trainer.perturber.select_model(range(len(_HYPERPARAMETERS)), trainer.fit)
    return model


def estimate_pairs(inputs: EstimationInput) -> PairwiseMatrices:
    """Estimate the TE of each pair in `inputs` with trees, by the paper's in-sample recipe."""
    return paper_recipe.estimate_pairs(inputs, _PAPER_LEAVES_AND_ROUNDS, _fit_in_sample)


@dataclass(frozen=True)
class _BoosterCheckpoint:
    """A `FoldModel`: the first `round_count` trees of a booster, which may have grown more."""

    booster: lightgbm.Booster
    round_count: int
    fold: Fold
    hyperparameter_index: int
    score: float

    def predict(self, points: FloatArray) -> FloatArray:
        return self._sum_trees(quantize_points(points) if self.fold.has_context else points)

    def predict_validation_rows(self) -> list[FloatArray]:
        fold = self.fold
        points = _stack_points(fold.tasks, fold.get_validation_rows, self.booster.num_feature())
        cells = QuantizedCells(points, fold.has_context)
        task_ends = np.cumsum([len(fold.get_validation_rows(task)) for task in fold.tasks])
        outputs = cells.compute_attribution(self._sum_trees)[cells.cell_indices]
        return [output - output.mean() for output in np.split(outputs, task_ends[:-1])]

    def _sum_trees(self, points: FloatArray) -> FloatArray:
        return _predict_rounds(self.booster, 0, self.round_count, points)


class _BoostingTrainer:
    """A fold's rows, binned once for all hyperparameter sets."""

    def __init__(self, fold: Fold, method: EstimationMethod) -> None:
        self._fold = fold
        tasks = fold.sample_tasks(method.seed)
        column_count = max(len(task.inputs) for task in fold.tasks)
        training_labels, self._validation_labels = (
            np.concatenate([task.labels[get_rows(task)] for task in tasks])
            for get_rows in (fold.get_training_rows, fold.get_validation_rows)
        )
        self._validation_cells = QuantizedCells(
            _stack_points(tasks, fold.get_validation_rows, column_count), fold.has_context
        )
        self.perturber = Perturber(
            _stack_points(tasks, fold.get_training_rows, column_count), method
        )
        points, labels = self.perturber.sample_training_rows(training_labels[:, None])
        # Under squared error, a cell's rows are equivalent to their mean weighted by their count.
        cells = QuantizedCells(points, fold.has_context)
        mean_labels: FloatArray = cells.sum_labels(labels.ravel()) / cells.row_counts
        self._dataset = lightgbm.Dataset(
            cells.points,
            mean_labels.astype(np.float32),
            weight=cells.row_counts.astype(np.float32),
            params=_DATASET_PARAMS,
        )
        min_leaf_weight = max(_MIN_LEAF_FRACTION * len(points), _MIN_LEAF_ROWS)
        self._params = _RESIDUAL_PARAMS | {"min_sum_hessian_in_leaf": min_leaf_weight}

    def fit(self, hyperparameter_index: int) -> _BoosterCheckpoint:
        params = self._params | _HYPERPARAMETERS[hyperparameter_index]
        booster = lightgbm.Booster(params, self._dataset)
        cells, labels = self._validation_cells, self._validation_labels
        cell_outputs = np.zeros(len(cells.row_counts))
        label_sums = cells.sum_labels(labels)

        def train_stage(round_count: int) -> _BoosterCheckpoint:
            first_round = booster.current_iteration()
            for _ in range(round_count):
                booster.update()
            end_round = booster.current_iteration()
            if end_round > first_round:  # a round that finds no split adds no tree
                predict = partial(_predict_rounds, booster, first_round, end_round)
                cell_outputs[:] += cells.compute_attribution(predict)
            score = compute_gaussian_score(
                cross_product=float(cell_outputs @ label_sums),
                output_sum_of_squares=float(np.square(cell_outputs) @ cells.row_counts),
                label_sum_of_squares=float(labels @ labels),
            )
            return _BoosterCheckpoint(booster, end_round, self._fold, hyperparameter_index, score)

        return train_with_early_stopping(_STAGE_ROUNDS, len(labels), train_stage)


def _stack_points(
    tasks: Sequence[LearningTask], get_rows: Callable[[LearningTask], IntArray], column_count: int
) -> FloatArray:
    """Return the inputs (row, column) of each task in turn, padded to `column_count` columns."""
    blocks = [pad_inputs(task.inputs.take(get_rows(task), axis=1), column_count) for task in tasks]
    return np.hstack(blocks).T


def _predict_rounds(
    booster: lightgbm.Booster, first_round: int, end_round: int, points: FloatArray
) -> FloatArray:
    """Predict `points` with the trees from `first_round` up to, but excluding, `end_round`."""
    return np.asarray(booster.predict(points, first_round, end_round - first_round, num_threads=1))


def _fit_in_sample(
    training_set: paper_recipe.TrainingSet, leaves_and_rounds: tuple[int, int]
) -> paper_recipe.Predictor:
    """Fit a regression, or a classifier if there are several label columns."""
    points, labels = training_set.perturber.sample_training_rows(training_set.labels)
    leaf_count, round_count = leaves_and_rounds
    class_count = labels.shape[1]
    params = _DETERMINISTIC_PARAMS | {"num_leaves": leaf_count}
    objective = {"objective": "multiclass", "num_class": class_count} if class_count > 1 else {}
    flat_labels = labels.argmax(axis=1) if class_count > 1 else labels.ravel()
    dataset = lightgbm.Dataset(points, flat_labels.astype(np.float32))
    booster = lightgbm.train(params | objective, dataset, round_count)

    def predict(points: FloatArray) -> FloatArray:
        return _predict_rounds(booster, 0, round_count, points).reshape(len(points), class_count)

    return predict
