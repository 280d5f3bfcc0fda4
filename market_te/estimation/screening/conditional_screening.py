"""Screen every source for a block of targets, given each target's conditioning series."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.core.limits import compute_min_rows
from market_te.estimation.autoregression.model import AutoregressiveModel
from market_te.estimation.conditioning.partial_regression import PartialRegression
from market_te.estimation.conditioning.shared_rows import (
    PairBatch,
    PairInputs,
    find_distorted_pairs,
    is_testable,
    iter_refitted_batches,
)
from market_te.estimation.interface import NO_TICKER_INDEX
from market_te.estimation.screening.score_statistics import ScoreStatistics
from market_te.estimation.screening.source_panel import SourcePanel
from market_te.estimation.screening.spectra import TargetResiduals


@dataclass(frozen=True)
class ScreeningResult:
    """The output of stage one for a block of targets.

    Attributes:
        statistics: For the pairs (target, source).
        fits: By target, the fit whose residuals were tested.
        baselines: By target, the fit that an edge's TE is measured against. It may be conditioned
            on more series than the tests need.
        row_count: (target, source), the rows that a pair was tested on, or 0 if it cannot be.
        entropies: (target, source, transform), the target's entropy given its own past.
        is_distorted: (target, source), true where the pair was fitted on its shared rows.
    """

    statistics: ScoreStatistics
    fits: Sequence[PartialRegression]
    baselines: Sequence[PartialRegression]
    row_count: IntArray
    entropies: FloatArray
    is_distorted: BoolArray

    def iter_pair_batches(
        self, pairs: BoolArray, models: Sequence[AutoregressiveModel], panel: SourcePanel
    ) -> Iterator[PairBatch]:
        """Yield the inputs of `pairs` [source, target], each with the fit from `baselines`.

        Args:
            pairs: True for the pairs to yield, if they could be tested.
            models: The targets' autoregressive models.
            panel: The sources.
        """
        is_undistorted: BoolArray = pairs.T & ~self.is_distorted & (self.row_count > 0)
        inputs = [
            PairInputs((source, target), models[target], self.baselines[target], source)
            for target, source in np.argwhere(is_undistorted).tolist()
        ]
        yield panel, inputs
        yield from iter_refitted_batches(pairs & self.is_distorted.T, models, self.baselines, panel)

    def __sizeof__(self) -> int:
        """Dask moves a task to its data only if it knows how large the data is."""
        return sum(part.__sizeof__() for part in (self.statistics, *self.fits, *self.baselines))


def screen_residuals(
    models: Sequence[AutoregressiveModel], fits: Sequence[PartialRegression], panel: SourcePanel
) -> ScoreStatistics:
    """Test every source of `panel` against the residuals of `fits`, one for each of `models`."""
    residuals = [_get_residuals(model, fit) for model, fit in zip(models, fits, strict=True)]
    return panel.screener.screen_all(panel.spectra, residuals)


def screen_conditionally(
    models: Sequence[AutoregressiveModel], fits: Sequence[PartialRegression], panel: SourcePanel
) -> ScreeningResult:
    """Test each source of `panel` for each of `models`, given the other series in its `fits`."""
    return complete_screening(models, fits, fits, panel, screen_residuals(models, fits, panel))


def complete_screening(
    models: Sequence[AutoregressiveModel],
    fits: Sequence[PartialRegression],
    baselines: Sequence[PartialRegression],
    panel: SourcePanel,
    statistics: ScoreStatistics,
) -> ScreeningResult:
    """Test again the pairs that their target's one fit does not serve.

    Args:
        models: The targets' autoregressive models.
        fits: By target, the fit on its conditioning series.
        baselines: By target, the fit that an edge's TE is measured against.
        panel: The sources.
        statistics: From `screen_residuals`.
    """
    statistics = _retest_conditioning_sources(models, fits, panel, statistics)
    rows = np.array([fit.rows for fit in fits])
    overlap: FloatArray = rows.astype(np.float32) @ panel.complete_rows.astype(np.float32).T
    has_rows: BoolArray = overlap >= compute_min_rows(panel.method.lags, None)
    is_distorted: BoolArray = has_rows & find_distorted_pairs(models, rows, panel)
    for target, source in np.argwhere(is_distorted).tolist():
        has_rows[target, source] = is_testable(models[target], fits[target], source, panel)
    is_distorted &= has_rows
    entropies = np.array([[model.entropies] * len(panel.series) for model in models], np.float32)
    for batch_panel, batch in iter_refitted_batches(is_distorted.T, models, fits, panel):
        residuals = [_get_residuals(inputs.model, inputs.fit) for inputs in batch]
        indices = [inputs.source for inputs in batch]
        retested, _ = panel.screener.screen_pairs(batch_panel.spectra, indices, residuals)
        sources, targets = np.transpose([inputs.pair for inputs in batch])
        statistics = statistics.replace_pairs((targets, sources), retested)
        entropies[targets, sources] = [inputs.model.entropies for inputs in batch]
    if not is_distorted.any():
        fits, baselines = (
            [replace(fit, columns={}) for fit in group] for group in (fits, baselines)
        )
    row_count: IntArray = overlap.astype(np.int64) * has_rows
    return ScreeningResult(statistics, fits, baselines, row_count, entropies, is_distorted)


def _retest_conditioning_sources(
    models: Sequence[AutoregressiveModel],
    fits: Sequence[PartialRegression],
    panel: SourcePanel,
    statistics: ScoreStatistics,
) -> ScoreStatistics:
    """Test each source that is part of a fit again, against the fit without it.

    Args:
        models: The targets' autoregressive models.
        fits: By target, the fit on its conditioning series.
        panel: The sources.
        statistics: From `screen_residuals`.

    Returns:
        `statistics`, with those pairs replaced.
    """
    targets, sources, residuals = [], [], []
    for target, (model, fit) in enumerate(zip(models, fits, strict=True)):
        for source in fit.ticker_indices:
            targets.append(target)
            sources.append(source)
            residuals.append(_get_residuals(model, fit, source))
    if not residuals:
        return statistics
    retested, _ = panel.screener.screen_pairs(panel.spectra, sources, residuals)
    return statistics.replace_pairs((targets, sources), retested)


def _get_residuals(
    model: AutoregressiveModel, fit: PartialRegression, source: int = NO_TICKER_INDEX
) -> TargetResiduals:
    """Return the residuals of `model` given every series of `fit` but index `source`."""
    by_transform = fit.compute_residuals(model, source)
    return model.to_screening_residuals(by_transform, fit.rows, weight_by_activity=True)
