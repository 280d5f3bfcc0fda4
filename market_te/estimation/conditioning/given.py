"""Screening of the pairwise graph under `given`: nothing, named tickers or the market."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.estimation.autoregression.model import AutoregressiveModel
from market_te.estimation.conditioning.factor_analysis import MARKET_ABSORPTION_LAGS
from market_te.estimation.conditioning.partial_regression import PartialRegression
from market_te.estimation.inputs.transforms import WINSORIZED
from market_te.estimation.interface import MARKET_INDEX
from market_te.estimation.lag_operators import compute_lagged_sum, compute_multiscale_sums
from market_te.estimation.screening.conditional_screening import (
    ScreeningResult,
    screen_conditionally,
)
from market_te.estimation.screening.forward_selection import (
    ForwardSelection,
    build_all_feature_columns,
    run_forward_selection,
)
from market_te.estimation.screening.score_statistics import ScoreStatistics
from market_te.estimation.screening.source_panel import SourcePanel

# Wrongly keeping a term here costs a little power; wrongly dropping one could cause a false edge.
_SELECTION_MARGIN_NATS = -1.0


def screen_given_tickers(
    given: Sequence[int],
    first_series: int,
    models: Sequence[AutoregressiveModel],
    panel: SourcePanel,
) -> ScreeningResult:
    """Screen a block of targets, conditioned on named tickers. None is conditioned on itself.

    Args:
        given: The indices in `panel` to condition on, which may be none.
        first_series: The index in `panel` of the block's first target.
        models: The targets' autoregressive models.
        panel: The sources.
    """
    fits = []
    for target, model in enumerate(models, first_series):
        tickers = [ticker for ticker in given if ticker != target]
        rows = model.series.rows & panel.complete_rows[tickers].all(axis=0)
        columns = _select_columns(model.restore_bases(), tickers, panel) if tickers else {}
        fits.append(PartialRegression.fit(model, columns, rows))
    return screen_conditionally(models, fits, panel)


def screen_given_market(
    models: Sequence[AutoregressiveModel], panel: SourcePanel, direct: ScreeningResult
) -> ScreeningResult:
    """Screen a block of targets, conditioned on the factor terms of their direct fits.

    Args:
        models: The targets' autoregressive models.
        panel: The sources and the factors.
        direct: The block's screening result in the direct graph.
    """
    fits = [
        _extract_market_fit(model.restore_bases(), fit, panel)
        for model, fit in zip(models, direct.fits, strict=True)
    ]
    result = screen_conditionally(models, fits, panel)
    # A near copy of the factors has nothing to add to them.
    copies = np.s_[:, panel.factor_copies]
    no_evidence = ScoreStatistics.create_empty(result.statistics.hypotheses)
    return replace(result, statistics=result.statistics.replace_pairs(copies, no_evidence))


def _extract_market_fit(
    model: AutoregressiveModel, direct: PartialRegression, panel: SourcePanel
) -> PartialRegression:
    """Keep the market's contribution, and what its earlier bins predict of each parent's.

    The market is not refitted. Alone, it would absorb part of each direct edge, and all the tickers
    in it would appear to oppose that edge.
    """
    market_effect = direct.contributions[:, direct.series_indices.index(MARKET_INDEX)].copy()
    factors = panel.common.series.values[:, WINSORIZED]
    for parent, lag in direct.last_lags.items():
        lagged_factors = compute_lagged_sum(factors, lag)
        regressors = compute_multiscale_sums(lagged_factors, MARKET_ABSORPTION_LAGS)
        regressors = regressors.reshape(-1, len(direct.rows))
        for transform, transform_fit in enumerate(model.transform_fits):
            parent_effect = direct.contributions[transform, direct.series_indices.index(parent)]
            regression = replace(transform_fit.regression, residual=parent_effect)
            regression = regression.add_columns(regressors / regression.scale)
            market_effect[transform] += parent_effect - regression.residual
    # A parent is itself tested against a market that was free to absorb its edge.
    joint_fit: FloatArray = direct.contributions.sum(axis=1, keepdims=True)
    absorbed: FloatArray = direct.leave_one_out_fits + direct.contributions - joint_fit
    is_market: BoolArray = np.equal(direct.series_indices, MARKET_INDEX)[:, None]
    scales = [fit.stored_regression.scale for fit in model.transform_fits]
    return replace(
        direct,
        contributions=market_effect[:, None] * is_market,
        leave_one_out_fits=market_effect[:, None] + absorbed,
        rows=model.series.rows,
        columns={MARKET_INDEX: [market_effect * np.array(scales)]},
    )


def _select_columns(
    model: AutoregressiveModel, tickers: list[int], panel: SourcePanel
) -> dict[int, list[FloatArray]]:
    """Return by ticker its multiscale sums, and each term selected for some transform."""
    columns, selections = {}, []
    for ticker in tickers:
        values = panel.get_features(ticker).values[WINSORIZED]
        multiscale_sums = compute_multiscale_sums(values, panel.method.lags)
        columns[ticker] = [multiscale_sums]
        for transform, transform_fit in enumerate(model.transform_fits):
            regression = transform_fit.regression
            regression = regression.add_columns(multiscale_sums / regression.scale)
            selections.append(ForwardSelection(model, transform, ticker, regression))
    run_forward_selection(selections, panel, _SELECTION_MARGIN_NATS)
    for selection in selections:
        source = panel.get_features(selection.source)
        columns[selection.source] += [
            build_all_feature_columns(model, source, term) for term in selection.terms
        ]
    return columns
