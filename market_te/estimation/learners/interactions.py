"""A sample-splitting test, for small universes, of two source lags that act only together.

No test of one lag at a time detects such an effect. One fold selects the two lags and trains a
model on them. The model is then tested on the other fold.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from market_te.config.method import EstimationMethod
from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.autoregression.least_squares import LeastSquaresFit
from market_te.estimation.autoregression.model import AutoregressiveModel
from market_te.estimation.inputs.transforms import SIGNED_SQRT
from market_te.estimation.lag_operators import embed_past_values
from market_te.estimation.learners.cross_fitting import load_learner
from market_te.estimation.learners.task import Fold, LearningTask
from market_te.estimation.screening.conditional_screening import ScreeningResult
from market_te.estimation.screening.signed_root import compute_signed_roots
from market_te.estimation.screening.source_panel import SourcePanel

# The validation fold also selects the model, among at most 3 hyperparameter sets × 5 stages.
_BONFERRONI_FACTOR = 15
# Noise exceeds its expected maximum z by this much for about one pair in thirty.
_MARGIN_Z = 0.5
_MAX_SCREENED_VALUES = 2_000_000  # rows × lags


class InteractionTests(NamedTuple):
    """The result of `find_interactions`.

    Attributes:
        p_value: [source, target], 1 where no pair of lags was selected.
        lags: (source, target, 2), the two selected lags, or 0.
    """

    p_value: FloatArray
    lags: IntArray


def find_interactions(
    pairs: BoolArray,
    models: Sequence[AutoregressiveModel],
    panel: SourcePanel,
    screening: ScreeningResult,
) -> InteractionTests:
    """Test each pair in one block of targets for an interaction between two lags of the source.

    Args:
        pairs: [source, target in the block], true for the pairs to test.
        models: The restricted model of each target in the block.
        panel: All sources.
        screening: The block's screening result, which has each target's conditioning.
    """
    p_value, lags = np.ones(pairs.shape), np.zeros((*pairs.shape, 2), np.int64)
    method = panel.method
    for batch_panel, batch in screening.iter_pair_batches(pairs, models, panel):
        for pair, model, fit, source in batch:
            baseline = fit.build_baseline(model, SIGNED_SQRT, source)
            past = embed_past_values(batch_panel.innovations[source, SIGNED_SQRT], method.lags)
            if (lag_indices := _select_lag_pair(baseline, past)) is not None:
                lags[pair] = lag_indices + 1
                inputs = np.ascontiguousarray(past[:, lag_indices].T)
                task = LearningTask(baseline, inputs, inputs, receptive_field=1)
                p_value[pair] = _compute_p_value(task, model.series.is_count, method)
    return InteractionTests(p_value, lags)


def _select_lag_pair(baseline: LeastSquaresFit, past: FloatArray) -> IntArray | None:
    """Return the two columns of `past` (time, lag) whose product best predicts the first fold.

    Return `None` if their z does not exceed what noise gives among so many pairs.
    """
    task, lag_count = LearningTask(baseline, past.T, past.T, receptive_field=1), past.shape[1]
    rows = task.fold_rows[0][: _MAX_SCREENED_VALUES // lag_count]
    past = past[rows]
    weighted: FloatArray = past * task.labels[rows, None]
    squared: FloatArray = np.square(past)
    sums: FloatArray = weighted.T @ past
    permutation_variance = len(rows) * squared.mean() ** 2
    robust_variances: FloatArray = np.square(weighted).T @ squared
    variances: FloatArray = np.maximum(robust_variances, permutation_variance) + 1e-9
    z_scores: FloatArray = sums / np.sqrt(variances)
    magnitudes: FloatArray = np.triu(np.abs(z_scores), 1)
    test_count = lag_count * lag_count / 2 + 1
    expected_max_z = np.sqrt(2 * np.log(test_count))
    if magnitudes.max() < expected_max_z + _MARGIN_Z:
        return None
    return np.array(np.unravel_index(magnitudes.argmax(), magnitudes.shape))


def _compute_p_value(task: LearningTask, is_count: bool, method: EstimationMethod) -> float:
    """Train on the first fold, and test the output's covariance with the second fold's labels."""
    fold = Fold([task], 0)
    [output] = load_learner(method)(fold, method, None).predict_validation_rows()
    labels = task.labels[fold.get_validation_rows(task)]
    products: FloatArray = output * labels
    output_variance = np.square(output).mean()
    permutation_variance = output_variance * (labels @ labels) + 1e-9
    z_score = compute_signed_roots(
        np.asarray(products.sum()), products @ products, permutation_variance, is_count
    )
    p_value = float(special.ndtr(-float(z_score)))
    return min(_BONFERRONI_FACTOR * p_value, 1.0)
