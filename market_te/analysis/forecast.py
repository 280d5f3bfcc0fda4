"""Out-of-sample linear forecasts of a target, with and without one source.

The source's coefficient comes from the Frisch–Waugh–Lovell theorem: the target's future and the
source's input are both residualized on the target's own past.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.core.coverage import find_complete_rows
from market_te.estimation.autoregression.least_squares import LeastSquaresFit
from market_te.estimation.lag_operators import compute_exponential_sum, compute_multiscale_sums

# The numbers of bins over which the target's sum is forecast.
HORIZONS = (1, 2, 5, 10, 30)
# One in this many non-zero values is winsorized, so that a few bins cannot dominate a score.
_WINSORIZED_ONE_IN = 50
# These keep the denominators positive for a constant source, and for a constant target.
_SLOPE_RIDGE = 1e-6
_MIN_VARIANCE = 1e-12


class TrainTestSplit(NamedTuple):
    """Series that are fitted on their first part and scored on their last.

    Attributes:
        sources: The (ticker, time) source series, with NaN where missing.
        targets: The (ticker, time) target series.
        train_end: The exclusive end of the bins to fit on.
        test_start: The first bin to score.
    """

    sources: FloatArray
    targets: FloatArray
    train_end: int
    test_start: int


class ForecastPairs(NamedTuple):
    """The pairs to score. Each field has the shape (pair,).

    Attributes:
        sources: The index of the source's ticker.
        targets: The index of the target's ticker.
        lags: The source's lag, in bins.
        uses_magnitude: Whether the input is the source's absolute value, and not its signed value.
    """

    sources: IntArray
    targets: IntArray
    lags: IntArray
    uses_magnitude: BoolArray


class ForecastScores(NamedTuple):
    """Scores of shape (pair, horizon), with NaN where there was too little data.

    Attributes:
        variance_reduction: The fraction of the forecast error's variance that the source removes.
        profit_per_trade: The mean profit, in the target's units, of trading in the forecast's
            direction whenever the source has moved.
    """

    variance_reduction: FloatArray
    profit_per_trade: FloatArray


def score_forecasts(
    split: TrainTestSplit, pairs: ForecastPairs, max_lag: int, latency_bins: float
) -> ForecastScores:
    """Fit and score each pair's forecast at each of `HORIZONS`.

    Args:
        split: The series, and the bins to fit on and to score.
        pairs: The pairs to score.
        max_lag: The number of bins of its own past that a target's forecast uses.
        latency_bins: How much of the horizon's start a trade misses. It may be fractional.
    """
    scorer = _ForecastScorer(split, max_lag, latency_bins)
    scores = np.full((2, len(pairs.lags), len(HORIZONS)), np.nan)
    # An input sums the source's bins whose effect, one lag later, falls within the horizon.
    lag_column = pairs.lags[:, None]
    widths = np.minimum(lag_column, HORIZONS)
    # Pairs and horizons often share an input, so each distinct input gets one key.
    input_indices = (
        pairs.uses_magnitude[:, None],
        pairs.sources[:, None],
        pairs.lags[:, None],
        widths,
    )
    key_shape = 2, len(split.sources), max_lag + 1, max_lag + 1
    input_keys = np.ravel_multi_index(input_indices, key_shape)
    for target in np.unique(pairs.targets).tolist():
        if scorer.train_mask[target].sum() > max_lag:
            has_target = pairs.targets == target
            unique_keys, key_indices = np.unique(input_keys[has_target], return_inverse=True)
            inputs = scorer.build_inputs(*np.unravel_index(unique_keys, key_shape))
            input_scores = scorer.score_inputs(target, inputs)
            scores[:, has_target] = input_scores[:, key_indices, np.arange(len(HORIZONS))]
    return ForecastScores(*scores)


class _ForecastScorer:
    """The arrays of one split that all of its pairs share."""

    def __init__(self, split: TrainTestSplit, max_lag: int, latency_bins: float) -> None:
        self._max_lag, self._test_start = max_lag, split.test_start
        sources = _winsorize_and_scale(split.sources, split.train_end)
        self._targets = _winsorize_and_scale(split.targets, split.train_end)
        time, is_observed = np.arange(sources.shape[1]), ~np.isnan(split.targets)
        cumulative = np.cumsum([sources, np.abs(sources)], axis=-1)
        padded = np.pad(cumulative, ((0, 0), (0, 0), (max_lag + 1, 0)))
        # (signed or magnitude, source, max_lag + 1 − lag, time): the cumulative sum up to each lag.
        self._lagged_cumulative = sliding_window_view(padded, len(time), axis=-1)
        self._target_pasts = compute_multiscale_sums(self._targets, max_lag)
        self._target_futures = _sum_horizons(self._targets)
        # (horizon, ticker, time): whether the horizon from a bin, and its past, are observed.
        is_complete = np.array(
            [
                _shift_to_horizon_start(
                    find_complete_rows(is_observed, max_lag + horizon - 1), horizon
                )
                for horizon in HORIZONS
            ]
        )
        self.train_mask = is_complete[-1] & (time + HORIZONS[-1] <= split.train_end)
        self._test_mask = is_complete[..., split.test_start :]
        # Within a bin, a move is assumed to be spread evenly.
        moves = np.nan_to_num(split.targets[:, split.test_start :])
        whole_bins, fraction = int(latency_bins), latency_bins % 1
        delayed_moves = _shift_to_horizon_start(moves, whole_bins + 1) * (1 - fraction)
        delayed_moves = delayed_moves + _shift_to_horizon_start(moves, whole_bins + 2) * fraction
        self._tradable_moves = _sum_horizons(delayed_moves)

    def build_inputs(
        self, uses_magnitude: IntArray, sources: IntArray, lags: IntArray, widths: IntArray
    ) -> FloatArray:
        """Build (input, time) sums, each of a source over the `widths` lags that end at `lags`."""
        offsets, cumulative = self._max_lag - lags, self._lagged_cumulative
        return (
            cumulative[uses_magnitude, sources, offsets + widths]
            - cumulative[uses_magnitude, sources, offsets]
        )

    def score_inputs(self, target: int, inputs: FloatArray) -> FloatArray:
        """Score `inputs` for `target`, as (variance reduction or profit, input, horizon)."""
        series, test_start = self._targets[target], self._test_start
        train_mask = self.train_mask[target]
        restricted = LeastSquaresFit.from_inputs(
            series, np.ones(len(series)), train_mask, self._target_pasts[target]
        )
        residuals = restricted.residualize_columns(self._target_futures[:, target])
        [basis], train_weights = restricted.bases, train_mask.astype(np.float32)

        train_residuals = residuals * train_weights
        products = inputs @ np.vstack([train_residuals, basis * train_weights]).T
        covariances, projections = np.split(products, [len(train_residuals)], 1)
        input_variances = np.square(inputs) @ train_weights - np.vecdot(projections, projections)
        slopes = covariances / (input_variances.clip(0)[:, None] + _SLOPE_RIDGE)

        test_weights = self._test_mask[:, target].astype(np.float32)
        innovations = inputs[:, test_start:] - projections @ basis[:, test_start:]
        test_residuals = residuals[:, test_start:] * test_weights
        cross_terms = innovations @ test_residuals.T
        square_terms = innovations**2 @ test_weights.T
        error_reduction = 2 * slopes * cross_terms - slopes**2 * square_terms

        directions = np.sign(inputs[:, test_start:])
        test_moves = self._tradable_moves[:, target] * test_weights
        profits = np.sign(slopes) * (directions @ test_moves.T)
        trade_counts = np.abs(directions) @ test_weights.T
        with np.errstate(invalid="ignore", divide="ignore"):  # no bin to score, or no trade
            train_variance = np.vecdot(train_residuals, train_residuals) / train_weights.sum()
            mean_reduction = error_reduction / test_weights.sum(axis=1)
            variance_reduction = mean_reduction / (train_variance + _MIN_VARIANCE)
            return np.array([variance_reduction, profits / trade_counts])


def _shift_to_horizon_start(values: np.ndarray, horizon: int) -> np.ndarray:
    """Give each bin the value of the last bin of the horizon that starts there, or else 0."""
    shifted = np.zeros_like(values)
    shifted[..., : max(values.shape[-1] - horizon + 1, 0)] = values[..., horizon - 1 :]
    return shifted


def _sum_horizons(values: FloatArray) -> FloatArray:
    """Sum (ticker, time) `values` over the horizons from each bin, as (horizon, ticker, time)."""
    sums = [
        _shift_to_horizon_start(compute_exponential_sum(values, horizon, 1), horizon)
        for horizon in HORIZONS
    ]
    return np.array(sums)


def _winsorize_and_scale(values: FloatArray, train_end: int) -> FloatArray:
    """Scale each series into [−1, 1] by a limit from its training bins alone, with 0 for NaN."""
    values = np.nan_to_num(values.astype(np.float32, order="C"))
    train_values = values[:, :train_end]
    magnitudes = np.sort(np.abs(train_values))
    nonzero_counts = np.count_nonzero(magnitudes, axis=1)[:, None]
    limit_indices = train_end - 1 - nonzero_counts // _WINSORIZED_ONE_IN
    limits = np.take_along_axis(magnitudes, limit_indices, axis=1)
    scales = np.where(nonzero_counts, limits, 1)
    return np.clip(values / scales, -1, 1)
