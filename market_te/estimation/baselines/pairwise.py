"""The driver of the estimators that take one pair at a time, with all its lags.

Such an estimator gives only a TE: no standard error and no direct edges. The p-value, lag and sign
come from screening, so that a biased TE cannot become a significant edge. An estimator with a test
of its own replaces them.
"""

import logging
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray, IntArray
from market_te.estimation.autoregression.likelihood import normalize_te
from market_te.estimation.inputs.transforms import WINSORIZED
from market_te.estimation.interface import EstimationInput, PairwiseMatrices
from market_te.estimation.lag_operators import embed_past_values
from market_te.estimation.pipeline.stages import ScreeningSnapshot, screen_without_models
from market_te.execution.selection import select_executor

_logger = logging.getLogger(__name__)
_DURATION_WARNING_SECONDS = 10
# Steps per standard deviation. Rounding to them removes what a change of unit leaves.
_QUANTIZATION_STEPS = 2.0**24


@dataclass(frozen=True)
class TargetSample:
    """A target's side of one pair, on the rows that both have. Series are standardized.

    Attributes:
        present: (row,), the target's value.
        counts: (row,), the same as winsorized counts, or `None` if the target is not a count.
        conditioning_past: (row, series, lag), lag 1 first: the past of the target, and then of
            each `given` series.
        method: The estimator's options.
    """

    present: FloatArray
    counts: FloatArray | None
    conditioning_past: FloatArray
    method: EstimationMethod


@dataclass(frozen=True)
class PairTestResult:
    """A TE in nats per bin, its estimator's own p-value, and the strongest lag and its sign."""

    te: float
    p_value: float
    lag: int
    sign: int


# Takes a target, and returns a function of any source's past (row, lag). The restricted model is
# thus fitted once for all sources.
type PairEstimator = Callable[[TargetSample], Callable[[FloatArray], float | PairTestResult]]


@dataclass(frozen=True)
class _PairTiming:
    """The time to prepare a target, and to estimate one source against it."""

    target_seconds: float = 0.0
    source_seconds: float = 0.0


def estimate_pairs(inputs: EstimationInput, estimator: PairEstimator) -> PairwiseMatrices:
    """Screen the pairs, and then replace each one's TE with that of `estimator`.

    It logs a warning if the first pair shows that all of them will take over ten seconds.

    Args:
        inputs: The series and the pairs to estimate.
        estimator: Called from `inputs.thread_count` threads. A negative TE becomes 0.
    """
    with select_executor(inputs.thread_count, use_threads=True) as executor:
        builder = _MatrixBuilder(inputs, screen_without_models(inputs, executor), estimator)
        source, target = np.argwhere(inputs.pair_mask)[0].tolist()
        _warn_if_slow(inputs, builder.estimate_column(target, [source]))
        remaining = inputs.pair_mask & ~builder.matrices.modelled

        def estimate_remaining_sources(target: int) -> None:
            builder.estimate_column(target, np.flatnonzero(remaining[:, target]).tolist())

        executor.map(estimate_remaining_sources, range(remaining.shape[1]))
    return builder.matrices.select_source_rows()


class _MatrixBuilder:
    """Writes an estimator's results into its own copy of the screening `matrices`.

    Threads may fill different columns at once.
    """

    def __init__(
        self, inputs: EstimationInput, screening: ScreeningSnapshot, estimator: PairEstimator
    ) -> None:
        self._inputs, self._estimator = inputs, estimator
        self._target_models, self._panel = screening.target_models, screening.panel
        self._given_indices = () if inputs.given == "market" else inputs.given
        self._values = np.array([_standardize_series(row, inputs.phase) for row in inputs.values])
        self.matrices = deepcopy(screening.matrices)
        self.matrices.standard_error[:] = self.matrices.lead_p_value[:] = np.nan

    def estimate_column(self, target: int, sources: Sequence[int]) -> _PairTiming:
        """Estimate the pairs from `sources` to `target`, and return the timing of the last."""
        target_index = self._inputs.first_target_index + target
        sample_key, timing = None, _PairTiming()
        for source in sources:
            if np.isnan(self.matrices.te[source, target]):  # too few rows have all `given` series
                continue
            is_complete = self._panel.complete_rows[[source, target_index, *self._given_indices]]
            rows = np.flatnonzero(is_complete.all(axis=0))
            target_start = time.perf_counter()
            conditioning = self._stack_conditioning_series(source, target_index)
            if (key := (rows.tobytes(), conditioning.tobytes())) != sample_key:
                sample_key = key
                estimate_source = self._estimator(self._build_sample(target, conditioning, rows))
            source_start = time.perf_counter()
            source_past = embed_past_values(self._values[source], self._inputs.method.lags)
            result = estimate_source(source_past[rows])
            timing = _PairTiming(source_start - target_start, time.perf_counter() - source_start)
            self._write_result(source, target, result)
        return timing

    def _stack_conditioning_series(self, source: int, target_index: int) -> FloatArray:
        """Return (series, time): the target, and then the given series that are not the pair's."""
        if self._inputs.given == "market":
            component = self._panel.common.compute_common_component(target_index)
            given = [_standardize_series(component.values[WINSORIZED], self._inputs.phase)]
        else:
            pair = source, target_index
            given = [self._values[index] for index in self._given_indices if index not in pair]
        return np.array([self._values[target_index], *given])

    def _build_sample(self, target: int, conditioning: FloatArray, rows: IntArray) -> TargetSample:
        series, method = self._target_models[target].series, self._inputs.method
        return TargetSample(
            present=conditioning[0, rows],
            counts=series.transforms[WINSORIZED, rows] if series.is_count else None,
            conditioning_past=embed_past_values(conditioning, method.lags)[rows],
            method=method,
        )

    def _write_result(self, source: int, target: int, result: float | PairTestResult) -> None:
        matrices, pair, model = self.matrices, (source, target), self._target_models[target]
        if isinstance(result, PairTestResult):
            matrices.p_value[pair] = result.p_value
            matrices.lag[pair], matrices.sign[pair] = result.lag, result.sign
            result = result.te
        matrices.te[pair], matrices.modelled[pair] = max(result, 0.0), True
        entropy = model.transform_fits[WINSORIZED].entropy
        matrices.normalized[pair] = normalize_te(matrices.te[pair], entropy, model.series.is_count)


def _warn_if_slow(inputs: EstimationInput, timing: _PairTiming) -> None:
    """Extrapolate the total duration from the first pair's `timing`, and log it if it is long."""
    pair_count = int(inputs.pair_mask.sum())
    target_seconds = len(inputs.values) * timing.target_seconds
    seconds = (target_seconds + pair_count * timing.source_seconds) / inputs.thread_count
    if seconds > _DURATION_WARNING_SECONDS:
        _logger.warning(
            "%s on %d pairs will take about %s, extrapolated from the first pair.",
            inputs.method.estimator,
            pair_count,
            _format_duration(seconds),
        )


def _format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} seconds"
    if seconds < 7200:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.0f} hours"


def _standardize_series(values: FloatArray, phase: IntArray | None) -> FloatArray:
    """Subtract each seasonal phase's mean and scale to variance 1. Missing bins become 0."""
    observed = ~np.isnan(values)
    sample = values[observed]
    phases = np.zeros(len(sample), np.int64) if phase is None else phase[observed]
    phase_means: FloatArray = np.bincount(phases, sample) / np.bincount(phases).clip(1)
    centred: FloatArray = sample - phase_means[phases]
    z_scores: FloatArray = centred / (centred.std() or 1.0)
    standardized = np.zeros(len(values))
    standardized[observed] = np.round(z_scores * _QUANTIZATION_STEPS) / _QUANTIZATION_STEPS
    return standardized
