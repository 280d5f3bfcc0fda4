"""The grouping of significant moves into shocks, each with its origins and its followers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.core.time import SECOND
from market_te.detection.shocks.schema import DRIFT, EXTENSION, GAP, JUMP, ShockRow
from market_te.detection.shocks.scoring import Move, MoveScorer, RowScores
from market_te.detection.shocks.selection import MoveSelector
from market_te.detection.shocks.thresholds import Thresholds
from market_te.detection.shocks.timescales import Timescales

# A recent shock suppresses another, unless the new z-score exceeds its peak by this factor.
_ESCALATION_FACTOR = 2
# An origin is reported again if its move grows by this factor while the shock accepts followers.
_EXTENSION_FACTOR = 8


@dataclass(frozen=True)
class _Shock:
    """A shock that accepts followers. Times are in bins, as in `PricePaths.clocks`.

    Attributes:
        shock_id: The index of the bin in which it was detected.
        onset_bin: The index of the earliest onset.
        onset_clock: The time of that onset.
        last_origin_clock: The order of the onsets up to this time is within the noise, so their
            tickers are all origins.
        start_clock: When it was detected.
        end_clock: The last time at which a follower can be detected.
        first_rows: The moves that were known then, and their rows.
        is_member: (ticker,), true for the tickers that have a row.
    """

    shock_id: int
    onset_bin: int
    onset_clock: int
    last_origin_clock: int
    start_clock: int
    end_clock: int
    first_rows: list[tuple[Move, ShockRow]]
    is_member: BoolArray


class ShockTracker:
    """Opens a shock when moves exceed their thresholds, and then reports each ticker once.

    Args:
        tickers: The name of each column.
        timescales: The durations, in bins.
        thresholds: The z-scores that open a shock and that join one.
    """

    def __init__(
        self, tickers: Sequence[str], timescales: Timescales, thresholds: Thresholds
    ) -> None:
        self._tickers, self._timescales, self._thresholds = tickers, timescales, thresholds
        ticker_count = len(tickers)
        self._shock: _Shock | None = None
        self._peak_scores = np.zeros(ticker_count)
        self._cooldown_ends = np.zeros(ticker_count, np.int64)

    def process_rows(self, scorer: MoveScorer) -> Iterator[ShockRow]:
        """Yield the shock rows that the rows of `scorer` reveal."""
        scores = scorer.score_rows()
        largest_scores = np.max(scores, axis=(0, 2))
        for offset, largest_score in enumerate(largest_scores.tolist()):
            if not self._shock and largest_score < self._thresholds.member:
                continue
            row = scorer.rows.start + offset
            row_scores = RowScores(*(array[offset] for array in scores))
            clock = int(scorer.paths.clocks[row])
            if self._shock and clock > self._shock.end_clock:
                self._shock = None
            selector = MoveSelector(scorer, row, row_scores, self._thresholds)
            floors = self._compute_floors(clock)
            if moves := selector.find_first_moves(floors):
                self._shock = self._open_shock(scorer, row, moves)
            elif self._shock:
                moves = self._find_followers(self._shock, selector)
            else:
                shock_id = int(scorer.paths.bin_indices[row])
                for move in selector.find_gaps(floors):
                    self._start_cooldown(move, clock)
                    yield self._build_row(scorer, row, move, shock_id, None)
                continue
            yield from self._add_members(self._shock, scorer, row, moves)
            peaks = np.maximum(self._peak_scores, row_scores.confirmed)
            self._peak_scores = np.where(self._shock.is_member, peaks, self._peak_scores)
            if clock == self._shock.end_clock:
                yield from self._report_extensions(self._shock, scorer, row)

    def _compute_floors(self, clock: int) -> FloatArray:
        """Return (ticker,): the z-score that a move at `clock` must exceed to open a shock."""
        floors: FloatArray = _ESCALATION_FACTOR * self._peak_scores * (clock <= self._cooldown_ends)
        if self._shock:
            # A shock that is still growing does not replace itself.
            is_growing = clock <= self._shock.start_clock + self._timescales.lead
            floors[:] = np.inf if is_growing else floors[self._shock.is_member].max()
        return floors

    def _open_shock(self, scorer: MoveScorer, row: int, moves: list[Move]) -> _Shock:
        paths, onset_row = scorer.paths, min(move.onset_row for move in moves)
        leader = min(moves, key=lambda move: move.significant_row)
        last_origin_row = leader.significant_row
        if leader.kind == DRIFT:
            # Noise decides when each of several simultaneous drifts stands out from it.
            concurrent = [move for move in moves if move.start_row < leader.significant_row]
            last_origin_row = max(last_origin_row, *(move.onset_row for move in concurrent))
        return _Shock(
            shock_id=int(paths.bin_indices[row]),
            onset_bin=int(paths.bin_indices[onset_row]),
            onset_clock=int(paths.clocks[onset_row]),
            last_origin_clock=int(paths.clocks[last_origin_row]),
            start_clock=int(paths.clocks[row]),
            end_clock=int(paths.clocks[row]) + self._timescales.follow,
            first_rows=[],
            is_member=np.zeros(len(self._tickers), np.bool_),
        )

    def _find_followers(self, shock: _Shock, selector: MoveSelector) -> list[Move]:
        first_moves = [move for move, _ in shock.first_rows]
        # A group's followers have a lower threshold, which is too low for a jump to be an origin.
        return [
            move
            for move in selector.find_followers(first_moves, shock.onset_clock, shock.is_member)
            if move.kind != JUMP
            or selector.scorer.paths.clocks[move.onset_row] > shock.last_origin_clock
            or abs(move.z_score) >= self._thresholds.member
        ]

    def _report_extensions(self, shock: _Shock, scorer: MoveScorer, row: int) -> Iterator[ShockRow]:
        """Yield the whole move of each origin that its first row, seconds in, badly understated."""
        shock_id = int(scorer.paths.bin_indices[row])
        for move, first_row in shock.first_rows:
            extended = scorer.extend_move(move, shock.start_clock, row)
            if first_row.is_origin and extended.size / move.size >= _EXTENSION_FACTOR:
                yield first_row._replace(
                    shock_id=shock_id,
                    kind=EXTENSION,
                    detected_at=(shock_id + 1) * self._timescales.bin_ns,
                    move=extended.size,
                    move_bps=extended.size_bps,
                    z_score=extended.z_score,
                )

    def _add_members(
        self, shock: _Shock, scorer: MoveScorer, row: int, moves: list[Move]
    ) -> Iterator[ShockRow]:
        for move in sorted(moves, key=lambda move: (move.onset_row, move.ticker)):
            shock.is_member[move.ticker] = True
            self._start_cooldown(move, shock.end_clock)
            shock_row = self._build_row(scorer, row, move, shock.shock_id, shock)
            if scorer.paths.clocks[row] == shock.start_clock:
                shock.first_rows.append((move, shock_row))
            yield shock_row

    def _start_cooldown(self, move: Move, clock: int) -> None:
        self._peak_scores[move.ticker] = abs(move.z_score)
        self._cooldown_ends[move.ticker] = clock + self._timescales.cooldown

    def _build_row(
        self, scorer: MoveScorer, row: int, move: Move, shock_id: int, shock: _Shock | None
    ) -> ShockRow:
        """Describe `move`, detected at `row`. `shock` is None for a gap that follows no shock."""
        paths, bin_ns = scorer.paths, self._timescales.bin_ns
        onset_bin = int(paths.bin_indices[move.onset_row])
        onset_clock = int(paths.clocks[move.onset_row])
        is_origin, delay_seconds, was_quoted = False, None, None
        if shock:
            is_origin = move.kind != GAP and onset_clock <= shock.last_origin_clock
            delay_seconds = (onset_bin - shock.onset_bin) * bin_ns / SECOND
        if move.kind == GAP:
            was_quoted = False
        elif shock and move.size_bps is not None:
            # A quote in the bin of the shock's onset may precede it, so it counts only if there is
            # no bin in between.
            required_clock = min(shock.onset_clock + 1, onset_clock - 1)
            quote_clock = paths.active_clocks[move.onset_row - 1, move.ticker]
            was_quoted = is_origin or bool(quote_clock >= required_clock)
        return ShockRow(
            shock_id,
            move.kind,
            (int(paths.bin_indices[row]) + 1) * bin_ns,
            self._tickers[move.ticker],
            onset_bin * bin_ns,
            is_origin,
            delay_seconds,
            move.size,
            move.size_bps,
            move.z_score,
            was_quoted,
        )
