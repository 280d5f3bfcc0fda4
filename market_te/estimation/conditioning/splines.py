"""Linear splines, to condition on a ticker whose effect is nonlinear.

Any part of that effect that is left in the residual could be attributed to a correlated ticker. A
spline removes all that any function of this ticker's value can be correlated with, which a
learner's regularized fit would not.
"""

from dataclasses import replace

import numpy as np

from market_te.core.array_types import FloatArray
from market_te.estimation.autoregression.model import AutoregressiveModel, SourceFeatures
from market_te.estimation.conditioning.partial_regression import PartialRegression
from market_te.estimation.inputs.transforms import WINSORIZED
from market_te.estimation.learners.task import LearningTask, standardize_inputs
from market_te.estimation.screening.lag_features import LagTerm

# In standard deviations. This spacing follows a curve with up to four turning points.
_KNOTS, _KNOT_SPACING = np.linspace(-2.5, 2.5, 11, dtype=np.float32, retstep=True)


def build_spline_columns(
    model: AutoregressiveModel, fit: PartialRegression, source: SourceFeatures, term: LagTerm
) -> list[FloatArray]:
    """Return blocks (column, time) of linear B-splines, or none if the residual is linear.

    Args:
        model: The target's autoregressive model.
        fit: Its current fit, whose residual is tested for a nonlinear effect.
        source: The features of the conditioning ticker.
        term: Its selected term. With an interaction, each basis function adds a block.
    """
    lag_feature, lag = term
    transform = lag_feature.target_transform
    lagged_source = lag_feature.apply_kernel(source.values[WINSORIZED], lag)
    inputs = standardize_inputs(np.array([model.previous_value, lagged_source]))
    residual = fit.compute_residuals(model)[transform]
    regression = replace(model.transform_fits[transform].stored_regression, residual=residual)
    task = LearningTask(regression, inputs, inputs, receptive_field=1, has_context=True)
    if not task.is_nonlinear():
        return []
    clipped: FloatArray = inputs[1].clip(_KNOTS[0], _KNOTS[-1])
    distances: FloatArray = np.abs(clipped - _KNOTS[:, None])
    distances = distances / np.float32(_KNOT_SPACING)
    splines: FloatArray = np.maximum(1 - distances, 0)
    if not lag_feature.has_interaction:
        return [splines]
    return [splines, *(splines * function for function in model.interaction_basis)]
