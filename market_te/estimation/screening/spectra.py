"""The sources and the targets of the score tests, each prepared once for all of its pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from market_te.core.array_types import BoolArray, ComplexArray, FloatArray, IntArray
from market_te.estimation.inputs.transforms import SIGNED_SQRT, WINSORIZED
from market_te.estimation.screening.cross_correlation import CrossCorrelator, append_quadrature
from market_te.estimation.screening.lag_features import PERSISTENT_LEVEL, LagFeature, SourceKey
from market_te.estimation.screening.signed_root import EPSILON


@dataclass(frozen=True)
class SourceSpectra:
    """Sources, convolved with each lag kernel and transformed.

    Attributes:
        moments: The convolved feature and its square, as spectra (2, frequency, source, block), or
            as series (2, source, time) for an exponential kernel. A wide rectangular kernel has
            only the square, because its sums follow from those of single lags.
        mean_squares: (source,), of the convolved feature.
        periodograms: (source, frequency), of the PERSISTENT_LEVEL feature, if it was requested.
    """

    moments: Mapping[SourceKey, NDArray[Any]]
    mean_squares: Mapping[SourceKey, FloatArray]
    periodograms: FloatArray

    @classmethod
    def from_features(
        cls, features: FloatArray, lag_features: Sequence[LagFeature], correlator: CrossCorrelator
    ) -> SourceSpectra:
        """Prepare `features` (source, feature, time) for `lag_features`, using `correlator`."""
        moments: dict[SourceKey, NDArray[Any]] = {}
        mean_squares: dict[SourceKey, FloatArray] = {}
        periodograms: FloatArray = np.empty((len(features), 0))
        for key, lag_feature in {item.source_key: item for item in lag_features}.items():
            feature = features[:, lag_feature.source_feature]
            first_lag = 1 if lag_feature.is_exponential else 0
            series = _stack_with_squares(lag_feature.apply_kernel(feature, first_lag))
            if lag_feature.is_exponential:
                moments[key] = series
            else:
                required = series[1:] if lag_feature.width > 1 else series
                moments[key] = correlator.transform_sources(required)
            mean_squares[key] = series[1].mean(axis=-1)
            if lag_feature.source_feature == PERSISTENT_LEVEL:
                periodograms = compute_periodograms(series[0])
        return cls(moments, mean_squares, periodograms)

    def __len__(self) -> int:
        return len(self.periodograms)

    def select_sources(
        self, sources: IntArray | slice, lag_features: Sequence[LagFeature]
    ) -> SourceSpectra:
        """Return what `lag_features` need of the sources at the indices `sources`."""
        keys = {lag_feature.source_key for lag_feature in lag_features}

        def select_moments(moments: NDArray[Any]) -> NDArray[Any]:
            if isinstance(sources, slice):
                return moments[..., sources, :]
            return moments.take(sources, axis=-2)

        return SourceSpectra(
            {key: select_moments(self.moments[key]) for key in keys},
            {key: self.mean_squares[key][sources] for key in keys},
            self.periodograms[sources],
        )


@dataclass(frozen=True)
class TargetResiduals:
    """The residuals of one fit of one target.

    Attributes:
        by_transform: (time,), the residual of each transform that is to be tested.
        rows: (time,), true for the bins on which to test.
        is_count: Whether the target is a count.
        interaction_basis: (function, time), orthonormal functions of its previous value.
        spanned_innovations: For each exponential lag feature, a series (time,) of norm 1 that its
            autoregressive model has already fitted.
        activity: (time,), true where a real-valued target moved, if that is to weight the lags.
    """

    by_transform: Mapping[int, FloatArray]
    rows: BoolArray
    is_count: bool
    interaction_basis: FloatArray = field(default_factory=lambda: np.ones((1, 1), np.float32))
    spanned_innovations: Mapping[LagFeature, FloatArray] = field(default_factory=dict)
    activity: BoolArray | None = None

    @property
    def batch_key(self) -> tuple[object, ...]:
        """Equal for targets that take the same tests, and so can share a `TargetBatch`."""
        basis_size = len(self.interaction_basis)
        return tuple(self.by_transform), self.is_count, basis_size, self.activity is None


@dataclass(frozen=True)
class ResidualSpectra:
    """A batch's residuals of one transform, times each interaction basis function if there are any.

    Attributes:
        moments: (2, function, target, time), the residuals and their squares.
        spectra: The block spectra of `moments`.
        sum_of_squares: (function, target, 1).
    """

    moments: FloatArray
    spectra: ComplexArray
    sum_of_squares: FloatArray

    @property
    def basis_size(self) -> int:
        """The number of interaction basis functions, which is 1 without an interaction."""
        return len(self.sum_of_squares)

    @cached_property
    def quadrature_spectra(self) -> ComplexArray:
        """`spectra` in the form that `CrossCorrelator.correlate_all` takes."""
        return append_quadrature(self.spectra)


class TargetBatch:
    """Targets with one `batch_key`, stacked so that the sources are read once for all of them."""

    def __init__(self, targets: Sequence[TargetResiduals], correlator: CrossCorrelator) -> None:
        self._targets, self._correlator = targets, correlator
        self.rows = np.array([target.rows for target in targets], np.float32)
        self._spectra: dict[tuple[int, bool], ResidualSpectra] = {}
        self._spanned_innovations: dict[LagFeature, FloatArray] = {}
        self.is_count, self.transforms = targets[0].is_count, tuple(targets[0].by_transform)

    def __len__(self) -> int:
        return len(self._targets)

    def get_spectra(self, lag_feature: LagFeature) -> ResidualSpectra:
        """Return the residuals that `lag_feature` is tested against. They are cached."""
        transform = lag_feature.target_transform
        if (key := (transform, lag_feature.has_interaction)) not in self._spectra:
            by_target = [target.by_transform[transform] for target in self._targets]
            residuals: FloatArray = np.array([by_target], np.float32)
            residuals *= self.rows
            if lag_feature.has_interaction:
                bases = [target.interaction_basis for target in self._targets]
                residuals = residuals * np.stack(bases, axis=1)
            moments = _stack_with_squares(residuals)
            spectra = self._correlator.transform_targets(moments.reshape(2, -1, moments.shape[-1]))
            sum_of_squares = moments[1].sum(axis=-1, keepdims=True)
            self._spectra[key] = ResidualSpectra(moments, spectra, sum_of_squares)
        return self._spectra[key]

    def get_spanned_innovations(self, lag_feature: LagFeature) -> FloatArray:
        """Return (target, time): each `spanned_innovations[lag_feature]`. They are cached."""
        if lag_feature not in self._spanned_innovations:
            by_target = [target.spanned_innovations[lag_feature] for target in self._targets]
            self._spanned_innovations[lag_feature] = np.array(by_target, np.float32)
        return self._spanned_innovations[lag_feature]

    @cached_property
    def periodograms(self) -> FloatArray:
        """(target, frequency), of the residuals that PERSISTENT_LEVEL is tested against."""
        spectra = self.get_spectra(LagFeature(PERSISTENT_LEVEL, SIGNED_SQRT))
        return compute_periodograms(spectra.moments[0, 0])

    @cached_property
    def activity_batch(self) -> TargetBatch | None:
        """The targets' centred `activity`, as count residuals; None if they have none."""
        indicators = []
        for target in self._targets:
            if (activity := target.activity) is not None:
                rate = activity[target.rows].sum() / max(int(target.rows.sum()), 1)
                centred = {WINSORIZED: activity - rate}
                indicators.append(TargetResiduals(centred, target.rows, is_count=True))
        return TargetBatch(indicators, self._correlator) if indicators else None


def compute_periodograms(series: FloatArray) -> FloatArray:
    """Return periodograms of `series` (..., time), scaled to a dot product of 1 for white noise."""
    fft_length: int = 2 * fft.next_fast_len(-(-series.shape[-1] // 2), real=True)
    power: FloatArray = np.abs(fft.rfft(series, fft_length))
    power = np.square(power)
    multiplicity = np.full(power.shape[-1], 2, np.float32)  # for the negative frequencies
    multiplicity[[0, -1]] = 1
    total_power: FloatArray = (power @ multiplicity)[..., None] + EPSILON
    scale: FloatArray = np.sqrt(fft_length * multiplicity)
    return power / total_power * scale


def _stack_with_squares(values: FloatArray) -> FloatArray:
    moments = np.empty((2, *values.shape), np.float32)
    moments[0] = values
    np.square(moments[0], out=moments[1])
    return moments
