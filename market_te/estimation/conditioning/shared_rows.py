"""Fit a pair again on the rows that both tickers have, where a gap in one distorts the other.

Each ticker is transformed and modelled once, on all its rows. That serves a pair unless the rows
that its partner lacks differ from the rest, as when one ticker has no quotes during a shock.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.estimation.autoregression.fitting import fit_restricted_models
from market_te.estimation.autoregression.least_squares import residualize
from market_te.estimation.autoregression.model import AutoregressiveModel, SourceFeatures
from market_te.estimation.conditioning.partial_regression import PartialRegression
from market_te.estimation.inputs.eligibility import find_exclusion_reason
from market_te.estimation.inputs.transforms import WINSORIZED
from market_te.estimation.interface import MARKET_INDEX
from market_te.estimation.lag_operators import compute_lagged_sum
from market_te.estimation.screening.signed_root import EPSILON
from market_te.estimation.screening.source_panel import SourcePanel, SourceSeries

# A variance that is wrong by this factor misstates a TE by as much, which is within its error.
_MAX_VARIANCE_RATIO = 1.1
# If a series' past predicts its innovations with this z, a source that shares that past gains less.
_MAX_MISFIT_Z = 1.5
# The models of this many pairs are in memory at once, and share one learner.
_PAIRS_PER_BATCH = 32


class PairInputs(NamedTuple):
    """What one pair is estimated from.

    Attributes:
        pair: The indices of the source, and of the target in its block.
        model: The target's autoregressive model.
        fit: The target's regression on its conditioning series.
        source: The source's index in the panel of this pair's batch.
    """

    pair: tuple[int, int]
    model: AutoregressiveModel
    fit: PartialRegression
    source: int


type PairBatch = tuple[SourcePanel, list[PairInputs]]


def find_distorted_pairs(
    models: Sequence[AutoregressiveModel], rows: BoolArray, panel: SourcePanel
) -> BoolArray:
    """Return (target, source): whether either series' model is wrong for the rows that both have.

    Args:
        models: The targets' autoregressive models.
        rows: (target, time), true where a target and its conditioning series are complete.
        panel: The sources.
    """
    source_rows = panel.complete_rows
    if (source_rows == source_rows[0]).all():  # the targets are among the sources
        return np.zeros((len(models), len(source_rows)), np.bool_)
    detect_misfit = partial(_detect_misfit, lags=panel.method.lags)
    by_target = [
        detect_misfit(model.features, model.series.rows, target_rows & source_rows)
        for model, target_rows in zip(models, rows, strict=True)
    ]
    by_source = [
        detect_misfit(panel.get_features(source), source_rows[source], source_rows[source] & rows)
        for source in range(len(source_rows))
    ]
    return np.array(by_target) | np.transpose(by_source)


def is_testable(
    model: AutoregressiveModel, fit: PartialRegression, source: int, panel: SourcePanel
) -> bool:
    """Return whether the target of `model` and `source` both vary enough on their shared rows."""
    rows: BoolArray = fit.rows & panel.complete_rows[source]
    both_values = model.series.values, panel.series[source].values
    return not any(find_exclusion_reason(values, rows, 1) for values in both_values)


def iter_refitted_batches(
    pairs: BoolArray,
    models: Sequence[AutoregressiveModel],
    fits: Sequence[PartialRegression],
    panel: SourcePanel,
) -> Iterator[PairBatch]:
    """Yield `pairs`, with both series transformed and modelled on their shared rows only.

    Args:
        pairs: [source, target in the block].
        models: The targets' autoregressive models.
        fits: By target, the regression on its conditioning series, with its `columns`.
        panel: The sources.
    """
    for batch in batched(np.argwhere(pairs).tolist(), _PAIRS_PER_BATCH, strict=False):
        masked: list[FloatArray] = []
        for source, target in batch:
            rows: BoolArray = fits[target].rows & panel.complete_rows[source]
            masked += [
                _keep_rows(values, rows, panel.method.lags)
                for values in (panel.series[source].values, models[target].series.values)
            ]
        # The series with the gap is often the same in every pair.
        distinct = {values.tobytes(): values for values in masked}
        refits = fit_restricted_models(
            np.array([*distinct.values()]), models[0].phase, panel.method
        )
        by_key = dict(zip(distinct, refits, strict=True))
        refits = [by_key[values.tobytes()] for values in masked]
        sources, inputs = [], []
        for index, (source, target) in enumerate(batch):
            source_model, model = refits[2 * index : 2 * index + 2]
            sources.append(_remove_common_series(source_model, source, panel))
            columns = fits[target].list_other_columns(source)
            conditioning = {MARKET_INDEX: columns} if columns else {}
            fit = PartialRegression.fit(model, conditioning, model.series.rows)
            inputs.append(PairInputs((source, target), model, fit, index))
        yield SourcePanel((), panel.method, sources), inputs


def _detect_misfit(
    features: SourceFeatures, own_rows: BoolArray, subsets: BoolArray, lags: int
) -> BoolArray:
    """Test whether a series' innovations are no longer white noise of the same variance.

    Args:
        features: The series.
        own_rows: (time,), the rows that it was modelled on.
        subsets: (subset, time), the parts of `own_rows` to test on.
        lags: The history length in bins.
    """
    values, innovations = features.values[WINSORIZED], features.innovations[WINSORIZED]
    past = compute_lagged_sum(values, 1), compute_lagged_sum(values, 1, lags)
    regressors: FloatArray = np.array([np.ones_like(values), *past])
    terms: FloatArray = np.vstack([regressors * innovations, regressors**2, innovations**2])
    weights: FloatArray = np.vstack([own_rows, subsets], dtype=np.float32)
    row_counts: FloatArray = weights.sum(axis=1).clip(1)
    products, mean_squares, [variances] = np.split(terms @ weights.T / row_counts, [3, 6])
    shifts: FloatArray = products[:, 1:] - products[:, :1]
    null_variances: FloatArray = (mean_squares * variances / row_counts)[:, 1:]
    is_predictable: BoolArray = np.square(shifts) > _MAX_MISFIT_Z**2 * null_variances + EPSILON
    log_variances: FloatArray = np.log(variances + EPSILON)
    log_ratios: FloatArray = np.abs(log_variances[1:] - log_variances[0])
    has_other_variance: BoolArray = log_ratios > np.log(_MAX_VARIANCE_RATIO)
    return has_other_variance | is_predictable.any(axis=0)


def _keep_rows(values: FloatArray, rows: BoolArray, lags: int) -> FloatArray:
    """Return `values` (time,) with NaN except at `rows` and at the `lags` bins before each."""
    reversed_rows: FloatArray = rows[::-1].astype(np.float32)
    reader_count: FloatArray = compute_lagged_sum(reversed_rows, 0, lags + 1)[::-1]
    return np.where(reader_count > 0, values, np.nan)


def _remove_common_series(
    model: AutoregressiveModel, source: int, panel: SourcePanel
) -> SourceSeries:
    """Return the refitted `model` of `source`, net of the common series as it is in `panel`."""
    features, observed = model.features, model.series.observed
    if len(panel.common):
        common: FloatArray = panel.series[source].features.innovations - panel.innovations[source]
        net_innovations = [
            residualize(innovations, observed, regressor[None]) * observed
            for innovations, regressor in zip(features.innovations, common, strict=True)
        ]
        features = replace(features, innovations=np.array(net_innovations))
    return SourceSeries(model.series.values, features, features)
