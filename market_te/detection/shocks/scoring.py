"""The z-scores of price moves, and the estimation of when a move started."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.detection.shocks.baseline import Baseline
from market_te.detection.shocks.paths import PricePaths
from market_te.detection.shocks.schema import DRIFT, GAP, JUMP
from market_te.detection.shocks.timescales import Timescales

# A gap is one test, and not one per bin, so its threshold is half as many standard deviations.
_GAP_VARIANCE_WEIGHT = 0.5**2
# A move starts when it has covered this fraction of its size, and its z-score is at least this
# fraction of a member's threshold.
_ONSET_MOVE_FRACTION, _ONSET_THRESHOLD_FRACTION = 0.25, 0.6
# A spread that widens on one side moves the mid by half as much. With this weight, its z-score is
# at most 4, which is below a member's threshold.
_SPREAD_WEIGHT = 0.5 / 4
# In a pause, the price advances by at most this fraction of its range since the move's start.
_PAUSE_FRACTION = 0.2
# The part after a pause represents the move only if it is at least this fraction of it.
_MIN_LEG_FRACTION = 1 / 3
_BASIS_POINTS = 10_000


class RowScores(NamedTuple):
    """The largest absolute z-score over the horizons. Each array is (row, ticker), or (ticker,).

    Attributes:
        latest: Of the moves to the latest price that span no gap.
        confirmed: Of the moves to the confirmed price that span no gap.
        gap: Of the moves to the confirmed price that span a gap.
    """

    latest: FloatArray
    confirmed: FloatArray
    gap: FloatArray


class MoveSearch(NamedTuple):
    """The limits of a search for a move.

    Attributes:
        is_confirmed: Whether the move ends at the confirmed price, or else at the latest.
        first_clock: The earliest time in bins at which it may start.
        may_span_gap: Whether it may include the end of a gap.
    """

    is_confirmed: bool
    first_clock: int = 0
    may_span_gap: bool = False


class Move(NamedTuple):
    """One ticker's move, up to the row at which it is reported.

    Attributes:
        ticker: The index of the ticker.
        kind: `JUMP`, `DRIFT` or `GAP`.
        start_row: The row of the price from which the move is measured.
        onset_row: The first row in which the move stands out from noise.
        significant_row: The first row in which it reaches a member's threshold.
        size: The change of the price.
        size_bps: That change in basis points, or None without prices.
        z_score: Its z-score, with the sign of the move.
        unconfirmed_size: The further change to the latest price, which `size` does not include.
    """

    ticker: int
    kind: str
    start_row: int
    onset_row: int
    significant_row: int
    size: float
    size_bps: float | None
    z_score: float
    unconfirmed_size: float


@dataclass(frozen=True)
class MoveScorer:
    """Scores the moves in `paths` against `baseline`.

    Attributes:
        paths: The buffer of price paths.
        baseline: The variances of ordinary moves in the current block.
        timescales: The durations, in bins.
        rows: The rows that can be scored.
        scale_factors: (row, ticker) for `rows`: how much larger than the baseline an ordinary move
            is at that time of day.
    """

    paths: PricePaths
    baseline: Baseline
    timescales: Timescales
    rows: slice
    scale_factors: FloatArray

    def score_rows(self) -> RowScores:
        """Score the moves over each horizon that end in `rows`."""
        paths, rows = self.paths, self.rows
        horizons = np.array(self.timescales.horizons)
        starts = np.arange(rows.start, rows.stop) - horizons[:, None]
        start_levels: FloatArray = paths.confirmed_levels[starts]
        latest_moves = _select_smaller_move(
            paths.levels[rows] - start_levels, paths.levels[rows] - paths.levels[starts]
        )
        confirmed_moves: FloatArray = paths.confirmed_levels[rows] - start_levels
        gap_bins: IntArray = paths.gap_totals[rows] - paths.confirmed_gap_totals[starts]
        excess_spreads = np.maximum(paths.excess_spreads[rows], paths.excess_spreads[starts])
        variances: FloatArray = self.baseline.variances[:, None]
        scales = self._compute_scales(variances, self.scale_factors, excess_spreads, gap_bins)
        latest: FloatArray = np.abs(latest_moves) / scales
        confirmed: FloatArray = np.abs(confirmed_moves) / scales
        spans_gap: BoolArray = gap_bins > 0
        return RowScores(
            latest=np.where(spans_gap, 0, latest).max(axis=0),
            confirmed=np.where(spans_gap, 0, confirmed).max(axis=0),
            gap=np.where(spans_gap, confirmed, 0).max(axis=0),
        )

    def locate_move(
        self, ticker: int, row: int, threshold: float, search: MoveSearch
    ) -> Move | None:
        """Find the start that gives the largest z-score to a move that ends at `row`.

        Args:
            ticker: The index of the ticker.
            row: One of `rows`.
            threshold: The z-score that makes a ticker a member of a shock.
            search: The moves to consider.

        Returns:
            The move, or None if the price did not move.
        """
        paths, horizons = self.paths, self.timescales.horizons
        is_confirmed = search.is_confirmed
        confirmation_bins = horizons[0] * is_confirmed
        lookback = horizons[-1] + is_confirmed * (
            horizons[0] + self.timescales.confirmation_timeout
        )
        starts = np.arange(row - lookback, row)
        starts = starts[paths.clocks[starts + 1] >= search.first_clock]
        if not search.may_span_gap:
            gap_total = paths.gap_totals[row, ticker]
            starts = starts[paths.confirmed_gap_totals[starts, ticker] == gap_total]
        levels, confirmed_levels = paths.levels[:, ticker], paths.confirmed_levels[:, ticker]
        end_level = (confirmed_levels if is_confirmed else levels)[row]
        moves = _select_smaller_move(
            end_level - levels[starts], end_level - confirmed_levels[starts]
        )
        if not moves.any():
            return None
        scales = self._compute_ticker_scales(ticker, row, starts, row, confirmation_bins)
        z_scores: FloatArray = moves / scales
        best = _select_start(end_level - levels[starts], z_scores, self.timescales.lead, threshold)
        start, size = int(starts[best]), float(end_level - levels[starts[best]])

        ends = np.arange(start + 1, row + 1)
        progress: FloatArray = (levels[ends] - levels[start]) * np.sign(size)
        progress_scores = progress / self._compute_ticker_scales(ticker, row, start, ends, 0)
        is_significant = progress_scores >= min(threshold, float(progress_scores.max()))
        has_started = progress >= _ONSET_MOVE_FRACTION * abs(size)
        has_started &= progress_scores >= _ONSET_THRESHOLD_FRACTION * threshold
        onset_row = int(ends[(has_started | is_significant).argmax()])

        jump_starts = np.maximum(ends - self.timescales.jump, start)
        largest_step = np.max((levels[ends] - levels[jump_starts]) * np.sign(size))
        kind = JUMP if 2 * largest_step >= abs(size) else DRIFT
        if paths.gap_totals[onset_row, ticker] > paths.gap_totals[start, ticker]:
            kind = GAP
        price = paths.prices[start, ticker]
        size_bps = float(_BASIS_POINTS * size / price) if price > 0 else None
        return Move(
            ticker=ticker,
            kind=kind,
            start_row=start,
            onset_row=onset_row,
            significant_row=int(ends[is_significant.argmax()]),
            size=size,
            size_bps=size_bps,
            z_score=float(z_scores[best]),
            unconfirmed_size=float(levels[row] - end_level),
        )

    def extend_move(self, move: Move, first_clock: int, row: int) -> Move:
        """Return `move`, which ended at the time `first_clock`, continued to `row` of `rows`."""
        paths, ticker = self.paths, move.ticker
        first_row = int(np.flatnonzero(paths.clocks[:row] == first_clock)[-1])
        offset = float(paths.confirmed_levels[row, ticker] - paths.levels[first_row, ticker])
        size = move.size + move.unconfirmed_size + offset
        size_bps = None if move.size_bps is None else move.size_bps * size / move.size
        scale = self._compute_ticker_scales(ticker, row, first_row, row, 0)
        return move._replace(size=size, size_bps=size_bps, z_score=size / float(scale))

    def _compute_ticker_scales(
        self, ticker: int, row: int, starts: IntArray | int, ends: IntArray | int, lag: int
    ) -> FloatArray:
        """Return the scales, as of `row`, of moves from `starts` to `ends` that took `lag` less."""
        paths = self.paths
        durations = np.subtract(ends, starts) - lag
        variances = np.interp(
            durations, self.timescales.horizons, self.baseline.variances[:, ticker]
        )
        excess_spreads = paths.excess_spreads[:, ticker]
        return self._compute_scales(
            variances,
            self.scale_factors[row - self.rows.start, ticker],
            np.maximum(excess_spreads[starts], excess_spreads[ends]),
            paths.gap_totals[ends, ticker] - paths.confirmed_gap_totals[starts, ticker],
            ticker,
        )

    def _compute_scales(
        self,
        variances: FloatArray,
        scale_factors: FloatArray,
        excess_spreads: FloatArray,
        gap_bins: IntArray,
        tickers: int | slice = slice(None),
    ) -> FloatArray:
        """Return the standard deviations of ordinary moves. The arrays broadcast together."""
        variance_rates = self.baseline.variances[-1, tickers] / self.timescales.horizons[-1]
        # An infinite rate needs no term, because `variances` is then infinite too.
        gap_variances = _GAP_VARIANCE_WEIGHT * gap_bins * np.nan_to_num(variance_rates, posinf=0)
        spread_variances: FloatArray = np.square(_SPREAD_WEIGHT * excess_spreads)
        move_variances: FloatArray = variances * np.square(scale_factors)
        scales: FloatArray = np.sqrt(move_variances + gap_variances + spread_variances)
        return scales


def _select_start(
    moves: FloatArray, z_scores: FloatArray, pause_bins: int, threshold: float
) -> int:
    """Return the index of the start with the largest z-score, or of a later leg of that move.

    Args:
        moves: (start,), from each of consecutive starts to a common end.
        z_scores: (start,), of those moves.
        pause_bins: A leg starts after the price has not advanced for this many bins.
        threshold: The z-score that a leg needs on its own.
    """

    def find_largest(scores: FloatArray) -> int:
        return len(scores) - 1 - int(scores[::-1].argmax())  # the latest of equal scores

    best = find_largest(np.abs(z_scores))
    direction = np.sign(z_scores[best])
    leg_starts = np.arange(best + pause_bins, len(moves))
    advances: FloatArray = direction * (moves[leg_starts - pause_bins] - moves[leg_starts])
    tolerance = _PAUSE_FRACTION * np.ptp(moves[best:])
    is_large = direction * moves[leg_starts] >= _MIN_LEG_FRACTION * abs(moves[best])
    leg_scores = np.where((advances <= tolerance) & is_large, direction * z_scores[leg_starts], 0)
    if leg_scores.max(initial=0) >= threshold:
        return int(leg_starts[find_largest(leg_scores)])
    return best


def _select_smaller_move(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return whichever move is nearer to 0, or 0 if their signs differ (the minmod function)."""
    return np.clip(0, np.minimum(first, second), np.maximum(first, second))
