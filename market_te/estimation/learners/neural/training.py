"""Training of any `Encoder`: as a cross-fitted learner, or by the paper's in-sample recipe."""

import math
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray
from market_te.estimation.baselines import paper_recipe
from market_te.estimation.interface import EstimationInput, PairwiseMatrices
from market_te.estimation.lag_operators import embed_recent_values
from market_te.estimation.learners.cross_fitting import (
    FoldModel,
    compute_gaussian_score,
    train_with_early_stopping,
)
from market_te.estimation.learners.neural.layers import Encoder, EncoderFactory
from market_te.estimation.learners.neural.network import HYPERPARAMETERS, Network
from market_te.estimation.learners.neural.ridge_head import SufficientStatistics, solve_ridge
from market_te.estimation.learners.neural.torch_runtime import (
    limit_torch_threads,
    select_device,
    to_tensor,
)
from market_te.estimation.learners.regularization import Perturber
from market_te.estimation.learners.task import Fold, LearningTask, pad_inputs

_BATCH_SIZE, _STAGE_STEPS = 64, (6, 30, 60, 96)
_PAPER_BATCH_SIZE, _PAPER_EPOCHS = 128, 10
# All stages together draw about this many points, not counting their perturbations.
_MAX_GRADIENT_POINTS = 4096


def fit_fold(
    create_encoder: EncoderFactory,
    fold: Fold,
    method: EstimationMethod,
    hyperparameter_index: int | None,
) -> FoldModel:
    """Train an encoder by gradient descent, and solve its head exactly on far more rows.

    Args:
        create_encoder: The architecture.
        fold: The tasks that share the model.
        method: Gives the seed, the regularizer and the device.
        hyperparameter_index: The hyperparameter set to use, or `None` for the regularizer's choice.
    """
    with limit_torch_threads():
        trainer = _NetworkTrainer(create_encoder, fold, method)
        if hyperparameter_index is not None:
            return trainer.fit(hyperparameter_index)
        _, model = trainer.perturber.select_model(range(len(HYPERPARAMETERS)), trainer.fit)
        return model


def estimate_pairs(create_encoder: EncoderFactory, inputs: EstimationInput) -> PairwiseMatrices:
    """Estimate the pairs in `inputs` by the paper's recipe with networks from `create_encoder`."""
    select_device(inputs.method.device)  # reject a missing device before any work is done
    fit = partial(_fit_in_sample, create_encoder)
    with limit_torch_threads():
        return paper_recipe.estimate_pairs(inputs, range(len(HYPERPARAMETERS)), fit)


@dataclass(frozen=True)
class _NetworkCheckpoint:
    """A `FoldModel`: an encoder as it was after a training stage, and its head's coefficients."""

    encoder: Encoder
    coefficients: FloatArray
    fold: Fold
    hyperparameter_index: int
    score: float

    @torch.no_grad()
    def predict(self, points: FloatArray) -> FloatArray:
        features = self.encoder.encode_rows(to_tensor(points, self.encoder.device))
        return self.coefficients @ features.cpu().numpy()

    def predict_validation_rows(self) -> list[FloatArray]:
        outputs = []
        with limit_torch_threads():
            for task in self.fold.tasks:
                all_outputs: FloatArray = self.coefficients @ _encode_task(self.encoder, task)
                outputs.append(all_outputs[self.fold.get_validation_rows(task)])
        return [output - output.mean() for output in outputs]


class _NetworkTrainer:
    """A fold's rows, hashed once for all hyperparameter sets."""

    def __init__(
        self, create_encoder: EncoderFactory, fold: Fold, method: EstimationMethod
    ) -> None:
        channel_count = max(len(task.channels) for task in fold.tasks)
        lags = min(task.receptive_field for task in fold.tasks)
        self._fold, self._tasks = fold, fold.sample_tasks(method.seed)
        self._create_network = partial(Network, create_encoder, (channel_count, lags), 1, method)
        points, labels = [], []
        for task in self._tasks:
            rows = fold.get_training_rows(task)
            rows = rows[:: math.ceil(len(rows) * len(self._tasks) / _MAX_GRADIENT_POINTS)]
            windows = embed_recent_values(pad_inputs(task.channels, channel_count), lags)
            points.append(windows[rows].reshape(len(rows), -1))
            labels.append(task.labels[rows, None])
        self.perturber, self._labels = Perturber(np.vstack(points), method), np.vstack(labels)

    def fit(self, hyperparameter_index: int) -> _NetworkCheckpoint:
        network = self._create_network(hyperparameter_index)

        def train_stage(step_count: int) -> _NetworkCheckpoint:
            row_count = step_count * _BATCH_SIZE
            points, labels = self.perturber.sample_training_rows(self._labels, row_count)
            network.train_batches(points, labels, _compute_error_variance, _BATCH_SIZE)
            return self._solve_head(deepcopy(network.encoder), hyperparameter_index)

        validation_row_count = sum(
            len(self._fold.get_validation_rows(task)) for task in self._tasks
        )
        return train_with_early_stopping(_STAGE_STEPS, validation_row_count, train_stage)

    def _solve_head(self, encoder: Encoder, hyperparameter_index: int) -> _NetworkCheckpoint:
        """Fit a head to `encoder` on all the training rows, and score it on the validation rows."""
        fold = self._fold
        training_groups, validation_groups = [], []
        for task in self._tasks:
            sum_rows = partial(
                SufficientStatistics.from_rows, _encode_task(encoder, task), task.labels
            )
            training_groups.append(sum_rows(fold.get_training_rows(task)))
            validation_groups.append(sum_rows(fold.get_validation_rows(task)))
        training = SufficientStatistics.from_groups(training_groups)
        validation = SufficientStatistics.from_groups(validation_groups)
        coefficients = solve_ridge(training, encoder.prior_scales)
        score = compute_gaussian_score(
            cross_product=float(coefficients @ validation.cross_products),
            output_sum_of_squares=float(coefficients @ validation.gram @ coefficients),
            label_sum_of_squares=validation.label_sum_of_squares,
        )
        return _NetworkCheckpoint(
            encoder, coefficients.astype(np.float32), fold, hyperparameter_index, score
        )


@torch.no_grad()
def _encode_task(encoder: Encoder, task: LearningTask) -> FloatArray:
    """Return the features (feature, time) of every bin of `task`."""
    channels = to_tensor(pad_inputs(task.channels, encoder.channel_count), encoder.device)
    return encoder.encode_series(channels).cpu().numpy()


def _compute_error_variance(outputs: Tensor, labels: Tensor) -> Tensor:
    """Return the squared error about its mean. Otherwise the first steps kill units to fit that."""
    return (outputs - labels).var()


def _fit_in_sample(
    create_encoder: EncoderFactory,
    training_set: paper_recipe.TrainingSet,
    hyperparameter_index: int,
) -> paper_recipe.Predictor:
    """Fit a regression, or a classifier if there are several label columns."""
    method, perturber = training_set.method, training_set.perturber
    point_count, class_count = training_set.labels.shape
    input_shape = training_set.points.shape[1] // method.lags, method.lags
    network = Network(create_encoder, input_shape, class_count, method, hyperparameter_index)
    compute_loss = nn.functional.cross_entropy if class_count > 1 else nn.functional.mse_loss
    batch_count = math.ceil(point_count * perturber.rows_per_point / _PAPER_BATCH_SIZE)
    for _ in range(_PAPER_EPOCHS):
        network.train_batches(
            *perturber.sample_training_rows(training_set.labels, batch_count * _PAPER_BATCH_SIZE),
            compute_loss,
            _PAPER_BATCH_SIZE,
        )

    def predict(points: FloatArray) -> FloatArray:
        outputs = network.predict(points)
        return (outputs.softmax(dim=1) if class_count > 1 else outputs).numpy()

    return predict
