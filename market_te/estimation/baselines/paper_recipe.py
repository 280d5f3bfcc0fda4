"""The recipe of Garg et al. (2022), section 3: a model of every pair, on all lags, in sample.

Counts get a classifier, and real values a regression with Gaussian errors. Hyperparameters are
tuned on the restricted model, and the unrestricted model reuses them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray
from market_te.estimation.baselines import pairwise
from market_te.estimation.interface import EstimationInput, PairwiseMatrices
from market_te.estimation.learners.regularization import Perturber

_MAX_CLASS_COUNT = 8

# Maps points (row, series × lag) to their means (row, 1) or class probabilities (row, class).
type Predictor = Callable[[FloatArray], FloatArray]


@dataclass(frozen=True)
class TrainingSet:
    """The data for one model.

    Attributes:
        points: (row, series × lag), with lag 1 first.
        labels: (row, 1) real values, or (row, class) one-hot classes.
        perturber: The regularizer on `points`.
        method: The estimator's options.
    """

    points: FloatArray
    labels: FloatArray
    perturber: Perturber
    method: EstimationMethod

    @classmethod
    def from_past(
        cls, past: FloatArray, labels: FloatArray, method: EstimationMethod
    ) -> TrainingSet:
        """Flatten `past` (row, series, lag), for predicting `labels` under `method`."""
        points = past.reshape(len(past), -1).astype(np.float32)
        return cls(points, labels.astype(np.float32), Perturber(points, method), method)


class _InSampleModel:
    """A `ScoredModel`: a predictor, scored on the rows that it was trained on."""

    def __init__(self, training_set: TrainingSet, predictor: Predictor) -> None:
        self._predictor = predictor
        labels, predictions = training_set.labels, predictor(training_set.points)
        squared_errors: FloatArray = np.square(labels - predictions).sum(axis=1)
        noise_variance = float(squared_errors.mean()) + 1e-9
        self._noise_scale = np.sqrt(noise_variance)
        if labels.shape[1] > 1:
            likelihoods: FloatArray = np.sum(predictions * labels, axis=1) + 1e-9
            self.score = float(np.log(likelihoods).mean())
        else:
            self.score = float(-0.5 * np.log(noise_variance))

    def predict(self, points: FloatArray) -> FloatArray:
        return self._predictor(points) / self._noise_scale


def estimate_pairs[Hyperparameters](
    inputs: EstimationInput,
    candidates: Sequence[Hyperparameters],
    fit: Callable[[TrainingSet, Hyperparameters], Predictor],
) -> PairwiseMatrices:
    """Estimate each pair's TE as the in-sample log-likelihood ratio of two models.

    Args:
        inputs: The series and the pairs to estimate.
        candidates: The hyperparameter sets that the regularizer chooses among.
        fit: Trains a model with one of them.
    """

    def fit_model(training_set: TrainingSet, hyperparameters: Hyperparameters) -> _InSampleModel:
        return _InSampleModel(training_set, fit(training_set, hyperparameters))

    def fit_restricted_model(sample: pairwise.TargetSample) -> Callable[[FloatArray], float]:
        labels = (
            sample.present[:, None] if sample.counts is None else _encode_classes(sample.counts)
        )
        restricted_set = TrainingSet.from_past(sample.conditioning_past, labels, sample.method)
        hyperparameters, restricted = restricted_set.perturber.select_model(
            candidates, partial(fit_model, restricted_set)
        )

        def estimate_te(source_past: FloatArray) -> float:
            unrestricted_set = TrainingSet.from_past(
                np.concatenate([sample.conditioning_past, source_past[:, None]], axis=1),
                labels,
                sample.method,
            )
            return fit_model(unrestricted_set, hyperparameters).score - restricted.score

        return estimate_te

    return pairwise.estimate_pairs(inputs, fit_restricted_model)


def _encode_classes(counts: FloatArray) -> FloatArray:
    """One-hot encode `counts` as (row, class): by value, or by quantile if many are distinct."""
    upper_bounds = np.unique(counts)
    if len(upper_bounds) > _MAX_CLASS_COUNT:
        probabilities = np.arange(1, _MAX_CLASS_COUNT + 1) / _MAX_CLASS_COUNT
        quantiles = np.quantile(counts, probabilities, method="lower")
        upper_bounds = np.unique([upper_bounds[0], *quantiles])
    return np.eye(max(len(upper_bounds), 2))[np.searchsorted(upper_bounds, counts)]
