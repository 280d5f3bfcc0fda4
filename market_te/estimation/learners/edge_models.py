"""The second stage: unrestricted models of the edges that screening selected, and their TE."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.autoregression.least_squares import LeastSquaresFit
from market_te.estimation.autoregression.model import AutoregressiveModel, compute_row_losses
from market_te.estimation.conditioning.shared_rows import PairInputs
from market_te.estimation.inputs.transforms import WINSORIZED
from market_te.estimation.lag_operators import embed_past_values
from market_te.estimation.learners.cross_fitting import cross_fit_tasks
from market_te.estimation.learners.task import LearningTask, standardize_inputs
from market_te.estimation.screening.conditional_screening import ScreeningResult
from market_te.estimation.screening.forward_selection import (
    ForwardSelection,
    run_forward_selection,
)
from market_te.estimation.screening.hypotheses import SelectedTests
from market_te.estimation.screening.lag_features import LINEAR_LAG_FEATURE, LagTerm
from market_te.estimation.screening.source_panel import SourcePanel

# A further term must beat its selection penalty by this much. Noise does for one edge in thirty.
_SELECTION_MARGIN_NATS = 1.5
# An edge often has its highest TE under the winsorized transform, whose tests are the first to lose
# power. So that transform is modelled too from this log-likelihood ratio on, which is about the
# detection threshold: at a higher one, TE would jump as an edge grows.
_CLEAR_EDGE_NATS = 10
# A learner reads this many of an edge's terms, and a network this many bins of each.
_MAX_LEARNER_TERMS, _MAX_RECEPTIVE_FIELD = 3, 4
# So few batches are long enough to contain a burst, and give the standard error to an eighth.
_BATCH_COUNT = 32
# With more, the effective number of batches would be under four, and the error mostly noise.
_MAX_BATCH_AUTOCORRELATION = 0.8


@dataclass(frozen=True)
class RefitRequest:
    """The pairs to model, and the terms that their models start from. Slicing it slices each field.

    Attributes:
        pairs: [source, target], true for the pairs to model.
        primary_term: [source, target], the first term, which decides the target's transform.
        secondary_term: [source, target], a term that is added with it.
        interaction_lags: (source, target, 2), two lags that act only together, or 0.
    """

    pairs: BoolArray
    primary_term: SelectedTests
    secondary_term: SelectedTests
    interaction_lags: IntArray

    def __getitem__(self, index: Any) -> RefitRequest:
        return RefitRequest(*(matrix[index] for matrix in vars(self).values()))


class EdgeEstimates(NamedTuple):
    """The results for the requested pairs: (pair,) each, in the order of `matrix[request.pairs]`.

    Attributes:
        te: Transfer entropy in nats per bin.
        baseline_entropy: The target's conditional entropy without the source, in nats per bin.
        standard_error: The standard error of `te`.
    """

    te: FloatArray
    baseline_entropy: FloatArray
    standard_error: FloatArray


class EdgeFit(NamedTuple):
    """The model of one pair under one transform.

    Attributes:
        pair: The index of the source, and that of the target in its block.
        summary: The values of `EdgeEstimates`, in their order.
        rows: (time,), true for the bins that were predicted.
        local_te: (row,), the log-likelihood ratio of each of those bins, in nats.
    """

    pair: tuple[int, int]
    summary: tuple[float, float, float]
    rows: BoolArray
    local_te: FloatArray


@dataclass(frozen=True)
class _EdgeCandidate:
    """One pair under one transform: the fits without and with the source.

    `pair` indexes the sources and the block's targets, `rows` (time,) marks their shared bins, and
    `sign` is that of the primary term.
    """

    pair: tuple[int, int]
    rows: BoolArray
    baseline: LeastSquaresFit
    selection: ForwardSelection
    interaction_terms: list[LagTerm]
    sign: int


def fit_edge_models(
    request: RefitRequest,
    models: Sequence[AutoregressiveModel],
    panel: SourcePanel,
    screening: ScreeningResult,
) -> EdgeEstimates:
    """Model the requested edges into one block of targets.

    An edge gets terms by forward selection, and then a cross-fitted learner. Its TE is the mean
    log-likelihood ratio less the selection penalty, under the transform for which that is largest.

    Args:
        request: The block's columns of the request.
        models: The restricted model of each target in the block.
        panel: All sources.
        screening: The block's screening result, which has each target's conditioning.
    """
    # Any candidate's TE exceeds the initial -1.
    best_te, baseline_entropy, standard_error = np.full((3, *request.pairs.shape), -1.0)
    for pair, (te, entropy, error), *_ in iter_edge_fits(request, models, panel, screening):
        if te > best_te[pair]:
            best_te[pair], baseline_entropy[pair], standard_error[pair] = te, entropy, error
    pairs = request.pairs
    return EdgeEstimates(best_te[pairs], baseline_entropy[pairs], standard_error[pairs])


def iter_edge_fits(
    request: RefitRequest,
    models: Sequence[AutoregressiveModel],
    panel: SourcePanel,
    screening: ScreeningResult,
) -> Iterator[EdgeFit]:
    """Yield each pair's fit under one or two transforms, from `fit_edge_models`' arguments."""
    for batch_panel, batch in screening.iter_pair_batches(request.pairs, models, panel):
        yield from _fit_candidates(_build_candidates(request, batch, batch_panel), batch_panel)


def _fit_candidates(candidates: Sequence[_EdgeCandidate], panel: SourcePanel) -> Iterator[EdgeFit]:
    """Complete the forward selection of `candidates`, add their learners, and yield their fits."""
    selections = [candidate.selection for candidate in candidates]
    run_forward_selection(selections, panel, _SELECTION_MARGIN_NATS)
    fits = cross_fit_tasks(
        [_build_task(candidate, panel) for candidate in candidates], panel.method
    )
    loss_cache: dict[object, FloatArray] = {}  # the edges into a target often share a baseline
    for candidate, fit in zip(candidates, fits, strict=True):
        selection, rows = candidate.selection, candidate.rows
        likelihood = selection.target_model.transform_fits[selection.target_transform].likelihood
        if (key := (candidate.baseline, rows.tobytes())) not in loss_cache:
            loss_cache[key] = compute_row_losses(likelihood, candidate.baseline, rows)
        baseline_losses = loss_cache[key]
        local_te: FloatArray = baseline_losses - compute_row_losses(likelihood, fit, rows)
        te = max(float(local_te.sum() - selection.selection_penalty) / len(local_te), 0)
        summary = te, float(baseline_losses.mean()), compute_batch_means_error(local_te)
        yield EdgeFit(candidate.pair, summary, rows, local_te)


def compute_batch_means_error(values: FloatArray) -> float:
    """Estimate the standard error of the mean of autocorrelated `values` (row,) by batch means."""
    row_count = len(values)
    batch_starts: IntArray = np.arange(_BATCH_COUNT) * row_count // _BATCH_COUNT
    batch_sums: FloatArray = np.add.reduceat(values - values.mean(), batch_starts)
    sum_of_squares = batch_sums @ batch_sums
    # A burst that outlasts a batch correlates the sums. The variance is inflated as for an AR(1).
    autocovariance = batch_sums[1:] @ batch_sums[:-1]
    autocorrelation = max(autocovariance / (sum_of_squares + 1e-12), 0)
    autocorrelation = min(autocorrelation, _MAX_BATCH_AUTOCORRELATION)
    variance = sum_of_squares * _BATCH_COUNT / (_BATCH_COUNT - 1)
    inflated_variance = variance * (1 + autocorrelation) / (1 - autocorrelation)
    return float(np.sqrt(inflated_variance) / row_count)


def _build_candidates(
    request: RefitRequest, batch: Sequence[PairInputs], panel: SourcePanel
) -> list[_EdgeCandidate]:
    """Start a fit of each pair of `batch` under one or two transforms, with its initial terms."""
    distinct_models = {id(inputs.model): inputs.model for inputs in batch}
    restored_models = {key: model.restore_bases() for key, model in distinct_models.items()}
    candidates = []
    for pair, model, fit, source in batch:
        rows: BoolArray = fit.rows & panel.complete_rows[source]
        pair_tests = [request.primary_term[pair], request.secondary_term[pair]]
        tests = np.array(pair_tests)
        primary, secondary = panel.screener.hypotheses.get_terms(tests)
        sign = int(tests["sign"][0])
        interaction_terms = [
            LagTerm(LINEAR_LAG_FEATURE, lag)
            for lag in request.interaction_lags[pair].tolist()
            if lag
        ]
        secondary_by_transform = {primary.lag_feature.target_transform: secondary}
        if interaction_terms or tests["log_likelihood_ratio"][0] > _CLEAR_EDGE_NATS:
            secondary_by_transform.setdefault(WINSORIZED, LagTerm(LINEAR_LAG_FEATURE, primary.lag))
        for transform, term in sorted(secondary_by_transform.items()):
            baseline = fit.build_baseline(restored_models[id(model)], transform, source)
            selection = ForwardSelection(model, transform, source, baseline)
            selection.add_terms([primary] if term == primary else [primary, term], panel)
            candidates.append(
                _EdgeCandidate(pair, rows, baseline, selection, interaction_terms, sign)
            )
    return candidates


def _build_task(candidate: _EdgeCandidate, panel: SourcePanel) -> LearningTask:
    """Build the learner's task: the target's previous value, and the source at its first terms."""
    selection, lags = candidate.selection, panel.method.lags
    fit = selection.regression
    source_values = panel.get_features(selection.source).values[WINSORIZED]
    if selection.is_diffuse:
        fit = fit.add_columns(embed_past_values(source_values, lags).T / fit.scale)
    # Terms with the same lag and width count once.
    terms_by_span = {
        (term.lag, term.lag_feature.width): term
        for term in [*candidate.interaction_terms, *selection.terms]
    }
    terms = list(terms_by_span.values())[:_MAX_LEARNER_TERMS]
    # No input may reach further back than `lags`.
    available_bins = (lags + 2 - lag - feature.width for feature, lag in terms)
    receptive_field = min(_MAX_RECEPTIVE_FIELD, *available_bins)
    # The context excludes the baseline's mean. Trees would learn a curve in the conditioning series
    # and credit it to the source, and could read the response from its rounding errors.
    channels = [feature.apply_kernel(source_values, lag) for feature, lag in terms]
    inputs = standardize_inputs(np.array([selection.target_model.previous_value, *channels]))
    return LearningTask(
        fit, inputs, inputs[1:], receptive_field, has_context=True, sign=candidate.sign
    )
