"""The paper's regularizers, which perturb a model's inputs.

Perturbations are Dirichlet mixtures within a hash bin (`lsh-`) or Gaussian noise (`gn-`). They
either augment the training data (`-a`), or select hyperparameters by a consistency penalty (`-rc`).
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray, IntArray
from market_te.estimation.learners import lsh

_MIXTURE_SIZE = 8  # members of a hash bin
_PENALTY_SAMPLE_SIZE = 100  # enough points to estimate the penalty to about a tenth
_NOISE_FRACTION = 0.1  # of each input's standard deviation


class ScoredModel(Protocol):
    """A fitted model that a regularizer can rank."""

    @property
    def score(self) -> float:
        """The log-likelihood in nats per row, up to a constant."""

    def predict(self, points: FloatArray) -> FloatArray:
        """Return one or more outputs per row of `points`, in units of the residual noise."""


class Perturber:
    """A sampler of perturbations of a model's training points. They are hashed on first use.

    Attributes:
        rows_per_point: The training rows for each point: itself and, under `-a`, its perturbations.
    """

    def __init__(self, points: FloatArray, method: EstimationMethod) -> None:
        """Prepare `points` (point, column) for the regularizer and the seed of `method`."""
        self._points = points
        self._method = method
        distribution, _, mode = str(method.regularizer).partition("-")
        self._uses_gaussian_noise = distribution == "gn"
        self._selects_hyperparameters = mode == "rc"
        self._perturbation_count = method.perturbations or 0
        self.rows_per_point = 1 + (self._perturbation_count if mode == "a" else 0)

    def sample_training_rows(
        self, labels: FloatArray, row_count: int | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the points to train on, and under `-a` their perturbations too.

        Args:
            labels: (point, label), the points' labels.
            row_count: The number of rows to draw at random, or `None` for all rows in order.

        Returns:
            The inputs (row, column) and the labels (row, label).
        """
        if self.rows_per_point == 1 and row_count is None:
            return self._points, labels
        indices = np.arange(len(self._points))
        if row_count is not None:
            point_count = math.ceil(row_count / self.rows_per_point)
            indices = np.resize(self._rng.permutation(indices), point_count)
        if self.rows_per_point == 1:
            return self._points[indices], labels[indices]
        inputs, mixed_labels = (
            draws.reshape(-1, draws.shape[-1]) for draws in self._perturb_points(indices, labels)
        )
        order = slice(None) if row_count is None else self._rng.permutation(row_count)
        return inputs[order], mixed_labels[order]

    def select_model[Hyperparameters, Model: ScoredModel](
        self, candidates: Sequence[Hyperparameters], fit: Callable[[Hyperparameters], Model]
    ) -> tuple[Hyperparameters, Model]:
        """Under `-rc`, select the model with the highest score − λ · H(output | neighbourhood).

        Other regularizers take the first candidate. Outputs are treated as Gaussian, and as known
        only to within the residual noise, which makes their entropy finite and scale-free.

        Args:
            candidates: The hyperparameter sets.
            fit: Fits a model with one of them.

        Returns:
            The selected hyperparameters and their model.
        """
        if not self._selects_hyperparameters:
            return candidates[0], fit(candidates[0])
        point_count = len(self._points)
        sample_size = min(_PENALTY_SAMPLE_SIZE, point_count)
        indices = self._rng.choice(point_count, sample_size, replace=False)
        neighbourhoods, _ = self._perturb_points(indices, np.empty((point_count, 0)))

        def compute_penalized_score(model: Model) -> float:
            outputs = model.predict(neighbourhoods.reshape(-1, neighbourhoods.shape[-1]))
            outputs = outputs.reshape(*neighbourhoods.shape[:2], -1)
            variances: FloatArray = outputs.var(axis=1).sum(axis=1)
            mean_log_variance = float(np.log1p(variances).mean())
            return model.score - (self._method.penalty or 0) * 0.5 * mean_log_variance

        results = ((candidate, fit(candidate)) for candidate in candidates)
        return max(results, key=lambda result: compute_penalized_score(result[1]))

    def _perturb_points(
        self, indices: IntArray, labels: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return inputs and labels (point, draw, column). Draw 0 is the point itself."""
        points = self._points
        if self._uses_gaussian_noise:
            inputs = self._add_gaussian_noise(indices)
            mixed_labels = labels[indices, None].repeat(self._perturbation_count, axis=1)
        else:
            inputs, mixed_labels = self._mix_within_bins(indices, labels)
        return (
            np.concatenate([points[indices, None], inputs], axis=1, dtype=points.dtype),
            np.concatenate([labels[indices, None], mixed_labels], axis=1),
        )

    def _add_gaussian_noise(self, indices: IntArray) -> FloatArray:
        points = self._points
        shape = len(indices), self._perturbation_count, points.shape[1]
        noise: FloatArray = self._rng.normal(size=shape) * points.std(axis=0)
        return points[indices, None] + _NOISE_FRACTION * noise

    def _mix_within_bins(
        self, indices: IntArray, labels: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Draw Dirichlet mixtures of the points in each point's hash bin (the paper's Algorithm 1).

        A mixture takes a few random members, not all. With sparse data one bin can hold most rows,
        and at a small α nearly all the weight falls on a few members anyway.
        """
        shape = len(indices), self._perturbation_count
        order, starts, ends = lsh.find_hash_bins(self._hash_codes, indices)
        low, high = starts[:, None, None], ends[:, None, None]
        member_ranks = self._rng.integers(low, high, (*shape, _MIXTURE_SIZE))
        members = order[member_ranks]
        concentrations = np.full(_MIXTURE_SIZE, self._method.alpha)
        weights = self._rng.dirichlet(concentrations, shape)[..., None, :]

        def mix_members(values: FloatArray) -> FloatArray:
            mixtures: FloatArray = weights.astype(values.dtype) @ values[members]
            return mixtures[:, :, 0]

        return mix_members(self._points), mix_members(labels)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self._method.seed)

    @cached_property
    def _hash_codes(self) -> IntArray:
        is_learned = self._method.hashing == "learned"
        compute_codes = lsh.learn_hash_codes if is_learned else lsh.compute_simhash_codes
        return compute_codes(self._points, self._method.bits, self._rng)
