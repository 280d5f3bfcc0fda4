"""A source's terms in a target's regression: their columns, and forward stepwise selection."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from market_te.core.array_types import FloatArray
from market_te.estimation.autoregression.least_squares import LeastSquaresFit
from market_te.estimation.autoregression.model import AutoregressiveModel, SourceFeatures
from market_te.estimation.screening.hypotheses import SelectedTests
from market_te.estimation.screening.lag_features import PERSISTENT_LEVEL, LagTerm
from market_te.estimation.screening.source_panel import SourcePanel

# A source with more terms than this is diffuse, and gets all its lags at once.
_MAX_TERMS = 12


def build_innovation_columns(
    target_model: AutoregressiveModel, source: SourceFeatures, term: LagTerm
) -> FloatArray:
    """Return (column, time): the innovation of `source` that `term` tests.

    A term with an interaction has a column for each basis function of `target_model`.
    """
    lag_feature, lag = term
    column = lag_feature.apply_kernel(source.innovations[None, lag_feature.source_feature], lag)
    return column * target_model.interaction_basis if lag_feature.has_interaction else column


def build_term_columns(
    target_model: AutoregressiveModel,
    source: SourceFeatures,
    term: LagTerm,
    scale: FloatArray | int = 1,
) -> FloatArray:
    """Return (column, time): the innovation that a term tests, and the feature's raw values.

    Args:
        target_model: Provides the interaction basis.
        source: The source's features.
        term: The lag feature and its first lag.
        scale: (time,), the target's volatility, by which the raw values are divided.
    """
    lag_feature, lag = term
    values = lag_feature.apply_kernel(source.values[None, lag_feature.source_feature], lag) / scale
    columns = [build_innovation_columns(target_model, source, term), values]
    if lag_feature.has_interaction:
        columns.append(values * target_model.interaction_basis)
    return np.concatenate(columns, dtype=np.float32)


def build_all_feature_columns(
    target_model: AutoregressiveModel, source: SourceFeatures, term: LagTerm
) -> FloatArray:
    """Return (column, time): every feature of `source` at the lags of `term`, for `target_model`.

    Conditioning needs them all: what one feature leaves could be attributed to another source.
    """
    lag_feature, lag = term
    values = lag_feature.apply_kernel(source.values[:PERSISTENT_LEVEL], lag)
    columns = [build_innovation_columns(target_model, source, term), values]
    if lag_feature.has_interaction:
        columns.append(values[None, lag_feature.source_feature] * target_model.interaction_basis)
    return np.concatenate(columns)


@dataclass
class ForwardSelection:
    """The state of one pair's forward selection. It is local to one task, which updates it.

    Attributes:
        target_model: The target's autoregressive model.
        target_transform: The index of the transform that is fitted.
        source: The source's index in the panel.
        regression: The fit with `terms` added.
        terms: The source's terms so far.
        selection_penalty: The selection bias of the terms that were selected, in nats.
        is_diffuse: Whether the source still acts weakly at many lags after `terms`.
    """

    target_model: AutoregressiveModel
    target_transform: int
    source: int
    regression: LeastSquaresFit
    terms: list[LagTerm] = field(default_factory=list)
    selection_penalty: float = 0.0
    is_diffuse: bool = False

    def add_terms(self, terms: Sequence[LagTerm], panel: SourcePanel) -> None:
        """Add `terms` to the regression, taking the source's features from `panel`."""
        source, scale = panel.get_features(self.source), self.regression.scale
        columns = [build_term_columns(self.target_model, source, term, scale) for term in terms]
        self.regression = self.regression.add_columns(np.concatenate(columns))
        self.terms += terms


def run_forward_selection(
    selections: Sequence[ForwardSelection], panel: SourcePanel, margin_nats: float
) -> None:
    """Add each selection's best remaining term, in place, until none qualifies.

    Args:
        selections: One for each pair and transform.
        panel: The sources.
        margin_nats: By how much a term's log-likelihood ratio must exceed its selection cost.
    """
    hypotheses = panel.screener.hypotheses
    while selections:
        residuals = [
            selection.target_model.to_screening_residuals(
                {selection.target_transform: selection.regression.residual},
                selection.regression.rows,
                weight_by_activity=False,
            )
            for selection in selections
        ]
        sources = [selection.source for selection in selections]
        transforms = [selection.target_transform for selection in selections]
        statistics, is_diffuse = panel.screener.screen_pairs(panel.spectra, sources, residuals)
        tests = statistics.select_best_tests(hypotheses.uniform_weights, transforms)
        penalties = _compute_selection_penalties(tests)
        qualifies = tests["log_likelihood_ratio"] - tests["selection_cost"] >= margin_nats
        active = []
        for index, term in enumerate(hypotheses.get_terms(tests)):
            selection = selections[index]
            selection.is_diffuse = is_diffuse[index]
            has_capacity = len(selection.terms) < _MAX_TERMS
            if qualifies[index] and term not in selection.terms and has_capacity:
                selection.add_terms([term], panel)
                selection.selection_penalty += penalties[index]
                active.append(selection)
        selections = active


def _compute_selection_penalties(tests: SelectedTests) -> FloatArray:
    """Estimate the winner's curse: all of the selection cost for a weak test, less for a strong."""
    cost = tests["selection_cost"]
    denominator: FloatArray = np.maximum(tests["log_likelihood_ratio"], cost)
    return np.square(cost) / denominator
