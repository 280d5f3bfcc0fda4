"""Rao's score (Lagrange multiplier) test of each lag feature, for a batch of pairs."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from market_te.core.array_types import FloatArray
from market_te.estimation.inputs.transforms import SIGNED_SQRT
from market_te.estimation.screening.cross_correlation import CrossCorrelator
from market_te.estimation.screening.lag_features import PERSISTENT_LEVEL, LagFeature
from market_te.estimation.screening.signed_root import (
    EPSILON,
    compute_joint_roots,
    compute_signed_roots,
)
from market_te.estimation.screening.spectra import SourceSpectra, TargetBatch

# What a near copy of the target has beyond it is mostly the error of the target's own model.
_MIN_UNSPANNED_FRACTION = 0.1


class _PartialMoments(NamedTuple):
    """Moments (target, source) of a source less its part that the target's own past spans.

    Attributes:
        sums: Of source × residual.
        random_sign_sums: The same, when each bin gets a random sign.
        squares: The sums of the squares of source × residual.
        unspanned_fraction: The fraction of the source's variance that is left.
        unspanned_mean_squares: That variance, over the target's rows.
    """

    sums: FloatArray
    random_sign_sums: FloatArray
    squares: FloatArray
    unspanned_fraction: FloatArray
    unspanned_mean_squares: FloatArray


class ScoreTests:
    """Tests every source for every target or, if `paired`, each for the target at its index.

    Tests reuse earlier ones, so the order matters: a wide rectangular lag feature must follow its
    single-lag form, and an exponential one must follow `LagFeature(SIGNED_SQRT, SIGNED_SQRT)`.
    """

    def __init__(
        self,
        correlator: CrossCorrelator,
        sources: SourceSpectra,
        targets: TargetBatch,
        paired: bool,
    ) -> None:
        self._correlator, self._sources, self._targets = correlator, sources, targets
        self._paired = paired
        self._single_lag_sums: dict[LagFeature, FloatArray] = {}
        # How far simultaneous activity raises the variance above the permutation variance.
        self._variance_inflation: dict[LagFeature, FloatArray] = {}

    def compute_rectangular_roots(self, lag_feature: LagFeature) -> FloatArray:
        """Return the signed roots (first lag, target, source) of a rectangular `lag_feature`."""
        if lag_feature.width == 1:
            sums = self._single_lag_sums[lag_feature] = self._correlate_moment(lag_feature, 0)
        else:
            single_lag_sums = self._single_lag_sums[lag_feature._replace(width=1)]
            sums = _sum_adjacent_lags(single_lag_sums, lag_feature.width)
        squares = self._correlate_moment(lag_feature, -1)
        sum_of_squares = self._targets.get_spectra(lag_feature).sum_of_squares
        permutation_variance = self._get_mean_squares(lag_feature) * sum_of_squares + EPSILON
        null_variance: FloatArray = np.maximum(squares.mean(axis=1), permutation_variance)
        self._variance_inflation[lag_feature] = (null_variance / permutation_variance)[0]
        squares = squares[:, : sums.shape[1]]
        return compute_joint_roots(sums, squares, null_variance, self._targets.is_count)

    def compute_exponential_test(self, lag_feature: LagFeature) -> tuple[FloatArray, FloatArray]:
        """Test an exponential `lag_feature`, which starts at lag 1.

        Returns:
            z (target, source), and (target, source, 3) as in `ScoreStatistics.effects`.
        """
        sources, targets = self._sources, self._targets
        moments = self._compute_partial_moments(lag_feature)
        sum_of_squares: FloatArray = targets.get_spectra(lag_feature).sum_of_squares[0]
        permutation_variance = self._get_mean_squares(lag_feature) * sum_of_squares + EPSILON
        inflation = self._variance_inflation[LagFeature(SIGNED_SQRT, SIGNED_SQRT)]
        null_variance: FloatArray = moments.unspanned_fraction * permutation_variance * inflation
        squares = moments.squares
        if lag_feature.source_feature == PERSISTENT_LEVEL:
            # Autocorrelation in both series raises the variance of their sum of products. This is
            # Bartlett's formula, and also the variance over all circular shifts of one series.
            overlap = self._compute_dot_products(sources.periodograms, targets.periodograms)
            bartlett_factor: FloatArray = np.maximum(overlap, 1)
            null_variance, squares = bartlett_factor * null_variance, bartlett_factor * squares
        z_per_sum = compute_signed_roots(
            np.ones_like(squares), squares, null_variance, targets.is_count
        )
        # For counts, z is the root of the likelihood ratio already. For real values it is smaller
        # where both series are volatile together, so the effect takes the model's own variance.
        effect_per_sum = z_per_sum
        if not targets.is_count:
            model_variance: FloatArray = moments.unspanned_mean_squares * sum_of_squares + EPSILON
            effect_per_sum = np.maximum(1 / np.sqrt(model_variance), z_per_sum)
        effects = (
            moments.sums * effect_per_sum,
            effect_per_sum / z_per_sum,
            moments.random_sign_sums * effect_per_sum,
        )
        return moments.sums * z_per_sum, np.stack(effects, axis=-1)

    def _correlate_moment(self, lag_feature: LagFeature, moment: int) -> FloatArray:
        """Return (function, lag, target, source): the sums (moment 0) or their squares (−1)."""
        residuals = self._targets.get_spectra(lag_feature)
        sources = self._sources.moments[lag_feature.source_key][moment]
        if self._paired:
            sums = self._correlator.correlate_pairs(sources, residuals.spectra[moment])
        else:
            sums = self._correlator.correlate_all(sources, residuals.quadrature_spectra[moment])
        return sums.reshape(len(sums), *residuals.sum_of_squares.shape[:2], -1).swapaxes(0, 1)

    def _compute_partial_moments(self, lag_feature: LagFeature) -> _PartialMoments:
        """Partial the target's own past out of each source (Frisch–Waugh–Lovell).

        Tickers that move together in the same bin share much of their past. That part cannot
        correlate with the residual, so it adds no variance.
        """
        spanned, rows = self._targets.get_spanned_innovations(lag_feature), self._targets.rows
        source, source_squared = self._sources.moments[lag_feature.source_key]
        residual, residual_squared = self._targets.get_spectra(lag_feature).moments[:, 0]
        weighted: FloatArray = spanned * residual_squared
        randomized: FloatArray = residual * _draw_random_signs(residual.shape[-1])
        sums, slope, cross_term, random_sign_sums = self._compute_dot_products(
            source, np.array([residual, spanned, weighted, randomized])
        )
        squares, energy_on_rows = self._compute_dot_products(
            source_squared, np.array([residual_squared, rows])
        )
        spanned_squares: FloatArray = np.vecdot(weighted, spanned)[:, None]
        spanned_sums: FloatArray = np.vecdot(randomized, spanned)[:, None]
        partial_squares: FloatArray = squares - 2 * slope * cross_term + slope**2 * spanned_squares
        source_energy: FloatArray = self._get_mean_squares(lag_feature) * source.shape[-1] + EPSILON
        unspanned_fraction: FloatArray = 1 - slope**2 / source_energy
        unspanned_fraction = np.maximum(unspanned_fraction, _MIN_UNSPANNED_FRACTION)
        row_count: FloatArray = rows.sum(axis=1, keepdims=True).clip(1)
        return _PartialMoments(
            sums,
            random_sign_sums - slope * spanned_sums,
            np.maximum(partial_squares, _MIN_UNSPANNED_FRACTION * squares),
            unspanned_fraction,
            unspanned_fraction * energy_on_rows / row_count,
        )

    def _get_mean_squares(self, lag_feature: LagFeature) -> FloatArray:
        """Return the sources' mean squares, shaped to broadcast to (target, source)."""
        mean_squares = self._sources.mean_squares[lag_feature.source_key]
        return mean_squares[:, None] if self._paired else mean_squares

    def _compute_dot_products(self, sources: FloatArray, targets: FloatArray) -> FloatArray:
        """Return (..., target, source), from (source, time) and (..., target, time)."""
        if self._paired:
            return np.vecdot(targets, sources)[..., None]
        products: FloatArray = targets.reshape(-1, targets.shape[-1]) @ sources.T
        return products.reshape(*targets.shape[:-1], -1)


def _sum_adjacent_lags(sums: FloatArray, width: int) -> FloatArray:
    """Add `sums` (function, lag, ...) over `width` lags, from each first lag that has so many."""
    if width == 1:
        return sums
    half_sums = _sum_adjacent_lags(sums, width // 2)
    total: FloatArray = half_sums[:, : -(width // 2)] + half_sums[:, width // 2 :]
    return total[:, :-1] + sums[:, width - 1 :] if width % 2 else total


@lru_cache(maxsize=4)
def _draw_random_signs(bin_count: int) -> FloatArray:
    """Return `bin_count` values of ±1, which are the same for every pair and in every process."""
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), bin_count)
