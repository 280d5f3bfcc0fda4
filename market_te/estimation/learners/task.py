"""Learning tasks, their split into two folds, and a quick test of a task for nonlinearity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from market_te.core.array_types import FloatArray, IntArray
from market_te.estimation.autoregression.least_squares import LeastSquaresFit

# Each fold gets five alternating blocks of time, so both cover the window's start and its end.
_TIME_BLOCK_COUNT = 10
# A model trains on this many rows, or on one task's if that has more. With n rows it can detect
# effects of about 10 / n nats, which is less than the cost of a task's coefficient on its output.
_MAX_TRAINING_ROWS = 20_000
# Six levels, 0.75 standard deviations apart, resolve a wave or a step and leave 80 rows per cell.
_LEVEL_WIDTH, _LEVEL_COUNT = 0.75, 6
_MAX_TESTED_INPUTS = 5
# Under the null, a grid of 36 cells exceeds its mean by this much about once in 10,000 tests.
_NONLINEARITY_THRESHOLD_NATS = 20


@dataclass(frozen=True, eq=False)
class LearningTask:
    """The task of predicting a linear fit's residual.

    All inputs are known before the predicted bin, and are scaled to a variance of about 1.

    Attributes:
        regression: The linear fit.
        inputs: (column, time), the features that trees read.
        channels: (channel, time), the series that networks read.
        receptive_field: The number of latest bins of `channels` that a network reads.
        has_context: Whether the first input is the target's previous value, and the others are a
            source's. The source is then credited only with what it adds to that context.
        sign: The sign of a source's effect, so that tasks that differ only in it can share a model.
    """

    regression: LeastSquaresFit
    inputs: FloatArray
    channels: FloatArray
    receptive_field: int
    has_context: bool = False
    sign: int = 1

    @cached_property
    def labels(self) -> FloatArray:
        """(time,): the residual times `sign`, with a mean square of 1 over the fitted rows."""
        residual = self.regression.residual
        sample = residual[self.regression.rows]
        root_mean_square = math.sqrt(sample @ sample / len(sample))
        return residual * np.float32(self.sign / (root_mean_square + 1e-9))

    @cached_property
    def fold_rows(self) -> tuple[IntArray, IntArray]:
        """The indices of the fitted rows, split into two folds of alternating blocks of time."""
        rows = np.flatnonzero(self.regression.rows)
        blocks = np.array_split(rows, _TIME_BLOCK_COUNT)
        return np.concatenate(blocks[::2]), np.concatenate(blocks[1::2])

    def is_nonlinear(self) -> bool:
        """Test whether the labels' mean varies over a grid of the main input and any one other.

        This is a chi-squared test on a regressogram. The main input is the first that is not
        context.
        """
        inputs, rows = self.inputs[:_MAX_TESTED_INPUTS], self.regression.rows
        positions: FloatArray = inputs / _LEVEL_WIDTH + _LEVEL_COUNT / 2
        levels: FloatArray = np.floor(positions).clip(0, _LEVEL_COUNT - 1)
        strides, marginalizer = _build_grid(len(inputs), main_input=int(self.has_context))
        cell_indices = (strides @ levels).astype(np.intp)
        labels: FloatArray = (self.labels * rows).astype(np.float64)
        cell_count = _LEVEL_COUNT ** len(inputs)
        moments = [
            np.bincount(cell_indices, weights, cell_count) for weights in (rows, labels, labels**2)
        ]
        by_main_level: FloatArray = np.array(moments, np.float32).reshape(3 * _LEVEL_COUNT, -1)
        marginals: FloatArray = by_main_level @ marginalizer
        row_counts, sums, squares = marginals.reshape(3, _LEVEL_COUNT, -1, _LEVEL_COUNT)
        min_variances: FloatArray = row_counts.clip(1)
        variances: FloatArray = np.maximum(squares, min_variances)
        chi_squares: FloatArray = np.square(sums) / variances
        degrees_of_freedom: FloatArray = (row_counts > 0).astype(np.float32)
        excess: FloatArray = chi_squares - degrees_of_freedom
        return bool(excess.sum(axis=(0, 2)).max() / 2 > _NONLINEARITY_THRESHOLD_NATS)


@cache
def _build_grid(input_count: int, main_input: int) -> tuple[FloatArray, FloatArray]:
    """Return each input's stride in a flat cell index, and a matrix that marginalizes cells.

    `main_input` has the largest stride. The matrix sums the cells of one of its levels by the level
    of each other input, and last over all of them.
    """
    main_stride = _LEVEL_COUNT ** (input_count - 1)
    all_strides: IntArray = _LEVEL_COUNT ** np.arange(input_count)
    strides = np.insert(all_strides[:-1], main_input, main_stride)
    cell_indices: IntArray = np.arange(main_stride)[:, None]
    other_levels: IntArray = cell_indices // all_strides % _LEVEL_COUNT
    one_hot = np.eye(_LEVEL_COUNT, dtype=np.float32)[other_levels]
    return strides.astype(np.float32), one_hot.reshape(main_stride, -1)


@dataclass(frozen=True)
class Fold:
    """Tasks that share one model, which is trained on half of each task's rows.

    Attributes:
        tasks: Tasks that all have context, or all have none.
        index: Which of each task's `fold_rows` to train on, 0 or 1. The other is for validation.
    """

    tasks: Sequence[LearningTask]
    index: int

    @property
    def has_context(self) -> bool:
        """Whether the tasks' first input is context."""
        return self.tasks[0].has_context

    def sample_tasks(self, seed: int) -> list[LearningTask]:
        """Return the tasks to train on: all, or a sample drawn with `seed` if they are too many."""
        task_count = max(_MAX_TRAINING_ROWS // len(self.get_training_rows(self.tasks[0])), 1)
        indices = np.random.default_rng(seed).permutation(len(self.tasks))[:task_count]
        return [self.tasks[index] for index in sorted(indices.tolist())]

    def get_training_rows(self, task: LearningTask) -> IntArray:
        """Return the indices of the rows of `task` that the model is trained on."""
        return task.fold_rows[self.index]

    def get_validation_rows(self, task: LearningTask) -> IntArray:
        """Return the indices of the rows of `task` that are held out."""
        return task.fold_rows[1 - self.index]


def standardize_inputs(inputs: FloatArray) -> FloatArray:
    """Return the float32 z-scores over time of `inputs` (column, time)."""
    centred: FloatArray = inputs - inputs.mean(axis=1, keepdims=True)
    variances: FloatArray = np.vecdot(centred, centred) / inputs.shape[1]
    deviations: FloatArray = np.sqrt(variances)[:, None] + 1e-9
    return (centred / deviations).astype(np.float32, copy=False)


def pad_inputs(inputs: FloatArray, column_count: int) -> FloatArray:
    """Append columns of zeros to `inputs` (column, time) until there are `column_count`."""
    if len(inputs) == column_count:
        return inputs
    padding = np.zeros((column_count - len(inputs), inputs.shape[1]), inputs.dtype)
    return np.vstack([inputs, padding])
