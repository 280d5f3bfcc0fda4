"""Remove the direct edges' effects from the tickers before the factors are estimated again.

A ticker that follows another carries that one's past into the factors. The other then appears to
move every ticker that follows the market, because it helps to denoise the factors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.estimation.autoregression.model import AutoregressiveModel, SourceFeatures
from market_te.estimation.inputs.transforms import DISCRETIZED, SIGNED_SQRT, WINSORIZED
from market_te.estimation.interface import MARKET_INDEX
from market_te.estimation.screening.conditional_screening import ScreeningResult
from market_te.estimation.screening.lag_features import PERSISTENT_LEVEL
from market_te.estimation.screening.source_panel import SourcePanel, SourceSeries

# Noise gives a z² of 1. Below that, screening again would hardly change any edge.
_MAX_SPURIOUS_Z_SQUARED = 1


@dataclass(frozen=True)
class FactorContamination:
    """How far the direct edges into a block's targets could distort the factors.

    Attributes:
        market_z_squared: (target,), the z² of the factors in the target's fit.
        parent_share: (target,), the fraction of the broadest factor's variance that the target's
            strongest parent contributes through it.
    """

    market_z_squared: FloatArray
    parent_share: FloatArray


def measure_contamination(
    first_series: int,
    models: Sequence[AutoregressiveModel],
    panel: SourcePanel,
    direct: ScreeningResult,
) -> FactorContamination:
    """Measure the contamination for one block of targets.

    Args:
        first_series: The index in `panel` of the block's first target.
        models: The targets' autoregressive models.
        panel: The sources and the factors.
        direct: The block's screening result in the direct graph.
    """
    market_z_squared, parent_share = np.zeros((2, len(models)))
    for target, (model, fit) in enumerate(zip(models, direct.fits, strict=True)):
        if MARKET_INDEX not in fit.series_indices:
            continue
        residual = model.transform_fits[SIGNED_SQRT].stored_regression.residual[fit.rows]
        joint_fit: FloatArray = fit.contributions[SIGNED_SQRT].sum(axis=0)
        increments: FloatArray = joint_fit - fit.leave_one_out_fits[SIGNED_SQRT]
        partial_r_squared = increments.compress(fit.rows, axis=1).var(axis=1) / residual.var()
        is_market: BoolArray = np.equal(fit.series_indices, MARKET_INDEX)
        market_z_squared[target] = partial_r_squared[is_market].sum() * len(residual)
        target_share = panel.common.compute_variance_share(first_series + target)
        parent_share[target] = partial_r_squared[~is_market].max(initial=0) * target_share
    return FactorContamination(market_z_squared, parent_share)


def needs_factor_refit(blocks: Sequence[FactorContamination]) -> bool:
    """Return whether, over all `blocks`, denoising the factors could pass for a direct edge."""
    market_z_squared = np.concatenate([block.market_z_squared for block in blocks])
    parent_share = np.concatenate([block.parent_share for block in blocks])
    return bool(market_z_squared.max() * parent_share.max() > _MAX_SPURIOUS_Z_SQUARED)


def remove_parent_effects(
    models: Sequence[AutoregressiveModel], panel: SourcePanel, direct: ScreeningResult
) -> list[SourceSeries]:
    """Return a block's targets as sources whose factor inputs exclude their parents' effects.

    Args:
        models: The targets' autoregressive models.
        panel: Unused; every block task receives it.
        direct: The block's screening result in the direct graph.
    """
    sources = []
    for model, fit in zip(models, direct.fits, strict=True):
        values, innovations = model.features.values.copy(), model.features.innovations.copy()
        observed = model.series.observed
        for transform in (WINSORIZED, SIGNED_SQRT, DISCRETIZED):
            response = model.transform_fits[transform].stored_regression.response
            response_std = response[observed].std() or 1.0
            values[transform] -= observed * fit.ticker_effects[transform] / response_std
        values[PERSISTENT_LEVEL] = values[SIGNED_SQRT]
        is_parent: BoolArray = np.not_equal(fit.series_indices, MARKET_INDEX)
        parent_effect: FloatArray = fit.contributions[SIGNED_SQRT, is_parent].sum(axis=0)
        residual = model.transform_fits[SIGNED_SQRT].stored_regression.residual
        innovations[SIGNED_SQRT] -= observed * parent_effect / residual[observed].std()
        factor_inputs = SourceFeatures(values, innovations)
        sources.append(SourceSeries(model.series.values, model.features, factor_inputs))
    return sources
