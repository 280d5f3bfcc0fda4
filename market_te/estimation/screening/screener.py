"""Test sources, at every lag, against the residuals of targets."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy import special

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.inputs.transforms import DISCRETIZED, WINSORIZED
from market_te.estimation.screening.cross_correlation import CrossCorrelator
from market_te.estimation.screening.hypotheses import HypothesisFamily
from market_te.estimation.screening.lag_features import MAGNITUDE, LagFeature
from market_te.estimation.screening.score_statistics import ScoreStatistics
from market_te.estimation.screening.score_tests import ScoreTests
from market_te.estimation.screening.signed_root import convert_to_normal, is_diffuse
from market_te.estimation.screening.spectra import SourceSpectra, TargetBatch, TargetResiduals

_ACTIVITY_LAG_FEATURE = LagFeature(MAGNITUDE, WINSORIZED)
# The extra activity that an edge at the detection limit causes, in standard errors.
_ACTIVITY_EFFECT_Z = 3
# The arrays of this many sources, or of this many bins of targets, stay in the CPU cache.
_SOURCES_PER_BATCH, _TARGET_BINS_PER_BATCH = 64, 128_000
# With fewer targets in a batch, reading the sources would cost more than the products.
_MIN_TARGETS_PER_BATCH = 8
_MAGNITUDE_BITS = 2**31 - 1  # of a single-precision number: all but its sign


class Screener:
    """Runs the score tests of `hypotheses` on series of `bin_count` bins, at lags 1 to `lags`."""

    def __init__(self, bin_count: int, lags: int) -> None:
        self.lags = lags
        self.hypotheses = HypothesisFamily(lags)
        self._correlator = CrossCorrelator(bin_count, lags)
        self._targets_per_batch = max(_TARGET_BINS_PER_BATCH // bin_count, _MIN_TARGETS_PER_BATCH)

    def prepare_sources(
        self, features: FloatArray, lag_features: Sequence[LagFeature] = ()
    ) -> SourceSpectra:
        """Prepare `features` (source, feature, time) for `lag_features`, by default for all."""
        lag_features = lag_features or self.hypotheses.lag_features
        return SourceSpectra.from_features(features, lag_features, self._correlator)

    def screen_all(
        self, sources: SourceSpectra, residuals: Sequence[TargetResiduals]
    ) -> ScoreStatistics:
        """Test each of `sources` against each of `residuals`. The pairs are (target, source)."""
        result = ScoreStatistics.create_empty(self.hypotheses, len(residuals), len(sources))
        for indices, targets in self._batch_targets(residuals):
            for start in range(0, len(sources), _SOURCES_PER_BATCH):
                chunk = slice(start, start + _SOURCES_PER_BATCH)
                chunk_sources = sources.select_sources(chunk, self.hypotheses.lag_features)
                batch, _ = self._screen_batch(chunk_sources, targets, paired=False)
                result[indices, chunk] = batch
        return result

    def screen_pairs(
        self,
        sources: SourceSpectra,
        source_indices: Sequence[int],
        residuals: Sequence[TargetResiduals],
    ) -> tuple[ScoreStatistics, BoolArray]:
        """Test one source against each target.

        Args:
            sources: All prepared sources.
            source_indices: For each pair, its index in `sources`.
            residuals: For each pair, the target's.

        Returns:
            Each pair's statistics, and whether its effect is diffuse over many lags.
        """
        result = ScoreStatistics.create_empty(self.hypotheses, len(residuals))
        diffuse_mask = np.zeros(len(residuals), np.bool_)
        for indices, targets in self._batch_targets(residuals):
            lag_features = self._select_lag_features(targets)
            batch_sources = sources.select_sources(np.take(source_indices, indices), lag_features)
            batch, z_by_lag = self._screen_batch(batch_sources, targets, paired=True)
            result[indices] = batch[:, 0]
            diffuse_mask[indices] = is_diffuse(z_by_lag[..., 0])
        return result, diffuse_mask

    def compute_z_by_lag(
        self,
        features: FloatArray,
        residuals: Sequence[TargetResiduals],
        lag_features: Sequence[LagFeature],
    ) -> FloatArray:
        """Return z (lag feature, lag, pair) at every lag.

        Args:
            features: (pair, feature, time), each pair's source.
            residuals: Each pair's target.
            lag_features: The single-lag features to test.
        """
        z = np.empty((len(lag_features), self.lags, len(residuals)), np.float32)
        for indices, targets in self._batch_targets(residuals):
            sources = self.prepare_sources(features[indices], lag_features)
            tests = ScoreTests(self._correlator, sources, targets, paired=True)
            for output, lag_feature in zip(z, lag_features, strict=True):
                roots = tests.compute_rectangular_roots(lag_feature)[..., 0]
                basis_size = targets.get_spectra(lag_feature).basis_size
                output[:, indices] = convert_to_normal(roots, basis_size)
        return z

    def _batch_targets(
        self, residuals: Sequence[TargetResiduals]
    ) -> Iterator[tuple[list[int], TargetBatch]]:
        """Yield batches of targets that take the same tests, with their indices in `residuals`."""
        groups: dict[object, list[int]] = {}
        for index, target in enumerate(residuals):
            groups.setdefault(target.batch_key, []).append(index)
        for group in groups.values():
            for start in range(0, len(group), self._targets_per_batch):
                indices = group[start : start + self._targets_per_batch]
                targets = [residuals[index] for index in indices]
                yield indices, TargetBatch(targets, self._correlator)

    def _select_lag_features(self, targets: TargetBatch) -> list[LagFeature]:
        lag_features = self.hypotheses.lag_features
        return [item for item in lag_features if item.target_transform in targets.transforms]

    def _screen_batch(
        self, sources: SourceSpectra, targets: TargetBatch, paired: bool
    ) -> tuple[ScoreStatistics, FloatArray]:
        """Return the statistics (target, source), and the first lag feature's roots by lag."""
        hypotheses, activity_bonus = self.hypotheses, None
        shape = (len(hypotheses), len(targets), 1 if paired else len(sources))
        z, lag = np.zeros(shape, np.float32), np.ones(shape, np.int16)
        effects = np.ones((*shape[1:], 3, hypotheses.is_exponential.sum()), np.float32)
        tests = ScoreTests(self._correlator, sources, targets, paired)
        if targets.activity_batch:
            activity_z = ScoreTests(
                self._correlator, sources, targets.activity_batch, paired
            ).compute_rectangular_roots(_ACTIVITY_LAG_FEATURE)
            activity_bonus = _compute_activity_bonus(activity_z, hypotheses.bands)
        lag_features = self._select_lag_features(targets)
        for lag_feature in lag_features:
            selected = hypotheses.lag_feature_index == hypotheses.lag_features.index(lag_feature)
            if lag_feature.is_exponential:
                kernel = selected[hypotheses.is_exponential].argmax()
                z[selected], effects[..., kernel] = tests.compute_exponential_test(lag_feature)
                continue
            roots = tests.compute_rectangular_roots(lag_feature)
            if activity_bonus is not None and lag_feature.source_feature == DISCRETIZED:
                roots = _add_to_squares(roots, activity_bonus)
            if lag_feature == lag_features[0]:
                first_roots = roots
            peaks, lag[selected] = _find_band_peaks(roots, hypotheses.bands)
            z[selected] = convert_to_normal(peaks, targets.get_spectra(lag_feature).basis_size)
        z, lag = np.moveaxis(z, 0, -1), np.moveaxis(lag, 0, -1)
        return ScoreStatistics(hypotheses, z, lag, effects), first_roots


get_screener = lru_cache(maxsize=4)(Screener)


def _compute_activity_bonus(activity_z: FloatArray, bands: Sequence[slice]) -> FloatArray:
    """Return what to add to z² (lag, ...), to favour lags at which the target often moves.

    This is independent hypothesis weighting. That the target moves says nothing of its direction,
    which is all that is tested, so each lag of a band may be weighted by `activity_z`. A weight of
    w adds 2 log w to z².
    """
    log_odds: FloatArray = _ACTIVITY_EFFECT_Z * activity_z
    weights: FloatArray = np.concatenate(
        [special.softmax(log_odds[band], 0) * len(log_odds[band]) for band in bands]
    )
    weights = (1 + weights) / 2  # half stays uniform, for effects that add no activity
    return 2 * np.log(weights)


def _add_to_squares(roots: FloatArray, bonus: FloatArray) -> FloatArray:
    """Add `bonus` to the squares of signed `roots`, stopping at 0."""
    magnitude: FloatArray = np.square(roots) + bonus
    magnitude = np.maximum(magnitude, 0)
    magnitude = np.sqrt(magnitude)
    return np.sign(roots) * magnitude


def _find_band_peaks(z: FloatArray, bands: Sequence[slice]) -> tuple[FloatArray, IntArray]:
    """Return by (band, ...) the value of `z` (lag, ...) of largest magnitude, and its lag."""
    # Magnitudes rank as their bit patterns do. With the lag in the lowest bits, one maximum finds
    # both, in a tenth of the time that numpy's argmax takes along this axis.
    lag_bits = (1 << (len(z) - 1).bit_length()) - 1
    keys: IntArray = z.astype(np.float32, copy=False).view(np.int32) & (_MAGNITUDE_BITS - lag_bits)
    keys |= np.arange(len(z), dtype=np.int32)[:, None, None]
    band_maxima = [keys[band].max(axis=0) for band in bands if band.start < len(z)]
    indices: IntArray = np.array(band_maxima) & lag_bits
    return np.take_along_axis(z, indices, axis=0), indices + 1
