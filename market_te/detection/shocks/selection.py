"""The rules for which moves open a shock, and which belong to one."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from statistics import median_high

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.detection.shocks.schema import GAP
from market_te.detection.shocks.scoring import Move, MoveScorer, MoveSearch, RowScores
from market_te.detection.shocks.thresholds import Thresholds

# A sector grows with the universe, and so does the number of coincidences. A group therefore needs
# one ticker in this many.
_TICKERS_PER_GROUP_MEMBER = 25
# Four standard errors of a correlation over an hour of three-second moves.
_MIN_CORRELATION = 0.12
# With this many first moves, correlated tickers follow at a lower z-score.
_MIN_GROUP_MOVES = 3


@dataclass(frozen=True)
class MoveSelector:
    """Selects among the moves that end at one row.

    Attributes:
        scorer: Locates a ticker's move.
        row: One of the scorer's rows.
        scores: That row's z-scores, each of shape (ticker,).
        thresholds: The z-scores that open a shock and that join one.
    """

    scorer: MoveScorer
    row: int
    scores: RowScores
    thresholds: Thresholds

    def find_first_moves(self, floors: FloatArray) -> list[Move]:
        """Return the moves that open a shock, if any do, and those that accompany them.

        Args:
            floors: (ticker,), a z-score that a move must also exceed to open a shock.
        """
        scores, thresholds = self.scores, self.thresholds
        # Bad ticks are independent between tickers, so a group needs no confirmation.
        triggers = self._find_group(scores.latest * (scores.latest > floors))
        if is_confirmed := not triggers:
            is_trigger = scores.confirmed >= np.maximum(floors, thresholds.trigger)
            triggers = self._locate_moves(is_trigger, MoveSearch(is_confirmed))
        if not triggers:
            return []

        onset_row = min(move.onset_row for move in triggers)
        first_clock = self._compute_lead_clock(onset_row)
        is_other = np.ones(len(floors), np.bool_)
        is_other[[move.ticker for move in triggers]] = False
        uses_confirmed = is_confirmed & (scores.confirmed >= thresholds.member)
        # The true origin may be a large jump that no further quote has confirmed yet.
        uses_latest = scores.latest >= (thresholds.trigger if is_confirmed else thresholds.member)
        others = self._locate_moves(is_other & uses_confirmed, MoveSearch(True, first_clock))
        is_other &= uses_latest & ~uses_confirmed
        others += self._locate_moves(is_other, MoveSearch(False, first_clock))
        # Some ticker often moves a little by chance, and that must not make it the origin.
        others = [
            move
            for move in others
            if abs(move.z_score)
            >= (thresholds.member if move.onset_row >= onset_row else thresholds.unrelated_member)
        ]
        return triggers + self._select_related(others, triggers)

    def find_followers(
        self, first_moves: Sequence[Move], first_clock: int, is_member: BoolArray
    ) -> list[Move]:
        """Return the moves that join an open shock.

        Args:
            first_moves: The moves with which it opened.
            first_clock: The time of its onset.
            is_member: (ticker,), true for the tickers that it already has.
        """
        is_group = len(first_moves) >= _MIN_GROUP_MOVES
        min_score = self.thresholds.group_follower if is_group else self.thresholds.member
        is_large = np.maximum(self.scores.confirmed, self.scores.gap) >= min_score
        search = MoveSearch(is_confirmed=True, first_clock=first_clock, may_span_gap=True)
        moves = self._locate_moves(is_large & ~is_member, search)
        moves = [move for move in moves if abs(move.z_score) >= min_score]
        return self._select_related(moves, first_moves)

    def find_gaps(self, floors: FloatArray) -> list[Move]:
        """Return the moves across a gap that reach the threshold and the (ticker,) `floors`."""
        is_far = self.scores.gap >= np.maximum(floors, self.thresholds.trigger)
        moves = self._locate_moves(is_far, MoveSearch(is_confirmed=True, may_span_gap=True))
        return [move._replace(kind=GAP) for move in moves]

    def _find_group(self, scores: FloatArray) -> list[Move]:
        """Return the moves of the group whose combined z-score reaches the threshold, if any.

        The combination is Stouffer's, for correlated tests, over the largest of `scores` (ticker,).
        """
        min_size = max(ceil(len(scores) / _TICKERS_PER_GROUP_MEMBER), 2)
        is_selected = scores >= self.thresholds.member
        if np.count_nonzero(is_selected) < min_size:
            return []
        tickers = np.flatnonzero(is_selected)
        tickers = tickers[np.argsort(-scores[tickers], kind="stable")]
        if scores[tickers[0]] >= max(self.thresholds.trigger, 2 * scores[tickers[1]]):
            return []  # this is one ticker's move, which needs confirmation
        # The largest counts as the second largest, because it alone may be a bad tick.
        sums = np.cumsum(np.minimum(scores[tickers], scores[tickers[1]]))
        correlations = np.abs(self.scorer.baseline.compute_correlations(tickers))
        variances = np.diag(correlations.cumsum(axis=0).cumsum(axis=1))
        combined: FloatArray = sums / np.sqrt(variances)
        size = min_size + int(combined[min_size - 1 :].argmax())
        if combined[size - 1] < self.thresholds.trigger:
            return []
        is_selected[tickers[size:]] = False
        moves = self._locate_moves(is_selected, MoveSearch(is_confirmed=False))
        return [self._align_with_group(move, moves) for move in moves]

    def _align_with_group(self, move: Move, group: Sequence[Move]) -> Move:
        """Replace a `move` that starts long before most of its `group` by its part that does not.

        Of two similar paths in two legs, noise may select the first leg for one and the second for
        the other, and that would be a false lead.
        """
        first_clock = self._compute_lead_clock(median_high(member.onset_row for member in group))
        if self.scorer.paths.clocks[move.onset_row] >= first_clock:
            return move
        search = MoveSearch(is_confirmed=False, first_clock=first_clock)
        part = self.scorer.locate_move(move.ticker, self.row, self.thresholds.member, search)
        return part if part and abs(part.z_score) >= self.thresholds.group_follower else move

    def _select_related(self, moves: Sequence[Move], references: Sequence[Move]) -> list[Move]:
        """Return the `moves` that are large, or in a direction that one of `references` implies."""
        if not moves:
            return []
        tickers = np.array([move.ticker for move in (*moves, *references)])
        signs = np.sign([move.size for move in (*moves, *references)])
        correlations = self.scorer.baseline.compute_correlations(tickers) * np.outer(signs, signs)
        is_related = correlations[: len(moves), len(moves) :].max(axis=1) >= _MIN_CORRELATION
        return [
            move
            for move, related in zip(moves, is_related, strict=True)
            if (related and move.kind != GAP)
            or abs(move.z_score) >= self.thresholds.unrelated_member
        ]

    def _compute_lead_clock(self, onset_row: int) -> int:
        """Return the earliest time at which a move that leads one at `onset_row` may start."""
        return int(self.scorer.paths.clocks[onset_row]) - self.scorer.timescales.lead

    def _locate_moves(self, is_selected: BoolArray, search: MoveSearch) -> list[Move]:
        moves = (
            self.scorer.locate_move(ticker, self.row, self.thresholds.member, search)
            for ticker in np.flatnonzero(is_selected).tolist()
        )
        return [move for move in moves if move]
