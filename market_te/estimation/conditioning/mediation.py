"""Mediation analysis: what accounts for a pairwise edge that is not direct (`via` and `twin`)."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.autoregression.model import AutoregressiveModel
from market_te.estimation.conditioning.partial_regression import PartialRegression
from market_te.estimation.interface import MARKET_INDEX, NO_TICKER_INDEX
from market_te.estimation.screening.conditional_screening import ScreeningResult
from market_te.estimation.screening.hypotheses import SelectedTests
from market_te.estimation.screening.lag_features import LagFeature, LagTerm
from market_te.estimation.screening.signed_root import EPSILON
from market_te.estimation.screening.source_panel import SourcePanel

# If the conditioning series account for less of a pair's covariance than this, which is a third of
# its TE, then the pair is only too weak for the conditional test.
_MIN_MEDIATED_FRACTION = 0.2


def find_mediators(
    indirect_pairs: BoolArray,
    best_tests: SelectedTests,
    direct_edges: BoolArray,
    models: Sequence[AutoregressiveModel],
    panel: SourcePanel,
    direct: ScreeningResult,
) -> IntArray:
    """Find the conditioning series that mediates most of each pair, for a block of targets.

    A pair's statistic is the covariance of its best term with the target's autoregressive residual.
    That residual is the sum of the conditioning series' contributions and a remainder, so the
    covariance splits in the same way.

    Args:
        indirect_pairs: [source, target], true for the pairs to attribute.
        best_tests: [source, target], each pair's best pairwise test.
        direct_edges: [source, target]. A conditioning ticker without one is a proxy for the market,
            so its share goes to the market.
        models: The targets' autoregressive models.
        panel: The sources of the pairwise graph.
        direct: The block's screening result in the direct graph.

    Returns:
        [source, target], a ticker's index, MARKET_INDEX or NO_TICKER_INDEX.
    """
    mediators, innovations = np.full(indirect_pairs.shape, NO_TICKER_INDEX), panel.innovations

    @cache
    def convolve_all_sources(lag_feature: LagFeature) -> FloatArray:
        return lag_feature.apply_kernel(innovations[:, lag_feature.source_feature], 1)

    def build_regressors(sources: list[int], term: LagTerm) -> FloatArray:
        lag_feature, lag = term
        if lag_feature.is_exponential:
            return convolve_all_sources(lag_feature)[sources]
        return lag_feature.apply_kernel(innovations[sources, lag_feature.source_feature], lag)

    for target, (model, fit) in enumerate(zip(models, direct.fits, strict=True)):
        if not fit.series_indices:
            continue
        sources = np.flatnonzero(indirect_pairs[:, target])
        terms = panel.screener.hypotheses.get_terms(best_tests[sources, target])
        sources_by_term: dict[LagTerm, list[int]] = {}
        for source, term in zip(sources.tolist(), terms, strict=True):
            sources_by_term.setdefault(term, []).append(source)
        series_indices = np.array(fit.series_indices)
        is_direct: BoolArray = direct_edges[series_indices, target]
        credited = np.where(is_direct, series_indices, MARKET_INDEX)
        is_credited: BoolArray = credited[:, None] == series_indices
        for term, group in sources_by_term.items():
            fractions = _decompose_covariance(build_regressors(group, term), term, model, fit)
            # A source does not mediate its own edge, nor does the twin that represents it.
            representatives = [fit.twins.get(source, source) for source in group]
            fractions[np.equal.outer(representatives, series_indices)] = 0
            fractions = fractions @ is_credited
            is_mediated: BoolArray = fractions.sum(axis=1) > _MIN_MEDIATED_FRACTION
            largest = series_indices[fractions.argmax(axis=1)]
            mediators[group, target] = np.where(is_mediated, largest, NO_TICKER_INDEX)
    return mediators


def find_twins(series_count: int, direct: ScreeningResult) -> IntArray:
    """Find the near copies that a block's targets cannot tell apart.

    Args:
        series_count: The number of sources.
        direct: The block's screening result in the direct graph.

    Returns:
        [source, target], the index of the source's near copy, MARKET_INDEX or NO_TICKER_INDEX.
    """
    twins = np.full((series_count, len(direct.fits)), NO_TICKER_INDEX)
    for target, fit in enumerate(direct.fits):
        for twin, representative in fit.twins.items():
            twins[twin, target] = representative
            if representative != MARKET_INDEX:
                twins[representative, target] = twin
    return twins


def _decompose_covariance(
    regressors: FloatArray, term: LagTerm, model: AutoregressiveModel, fit: PartialRegression
) -> FloatArray:
    """Return (source, conditioning series): the fraction of each covariance that it mediates."""
    transform = term.lag_feature.target_transform
    components: FloatArray = np.vstack([model.residuals[transform], fit.contributions[transform]])
    components = components * fit.rows
    has_interaction = term.lag_feature.has_interaction
    basis = model.interaction_basis if has_interaction else np.ones((1, 1), np.float32)
    # (function, source, component). The term acts under each basis function by its covariance.
    covariances: FloatArray = regressors @ (basis[:, None] * components).mT
    combined: FloatArray = (covariances[..., :1] * covariances).sum(axis=0)
    return combined[:, 1:] / (combined[:, :1] + EPSILON)
