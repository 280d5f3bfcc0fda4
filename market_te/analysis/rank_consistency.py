"""Top-k consistency between two windows (Garg et al. 2022, section 4.3).

It is the mean average precision with which a later ranking retrieves an earlier top k.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from market_te.analysis.labelled_matrix import extract_labelled_matrix
from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.core.errors import InputError
from market_te.estimation.result import Influence

# Ranks are non-negative 32-bit integers. The largest marks a pair that has no rank.
_RANK_BITS = 31
_UNRANKED = 2**_RANK_BITS - 1


@dataclass(frozen=True, eq=False)
class Consistency:
    """The average precision, from 0 to 1, of a later ranking against an earlier top k.

    Attributes:
        row: The mean of `by_source`.
        column: The mean of `by_target`.
        chance: The expected score of a random ranking.
        k: The requested k, but at most half the candidates: a top 8 of 3 would always be perfect.
        tickers: The tickers, in the order of `by_source` and `by_target`.
        by_source: The (ticker,) scores of each source's top targets.
        by_target: The (ticker,) scores of each target's top sources.
    """

    row: float
    column: float
    chance: float
    k: int
    tickers: tuple[str, ...] = field(repr=False)
    by_source: FloatArray = field(repr=False)
    by_target: FloatArray = field(repr=False)


class Ranking(NamedTuple):
    """Dense [source, target] `ranks`: lower is stronger, equal is tied, and unranked is last."""

    tickers: tuple[str, ...]
    ranks: IntArray

    @classmethod
    def from_matrices(
        cls, tickers: Sequence[str], te: FloatArray, p_value: FloatArray | float = 0.0
    ) -> Ranking:
        """Rank the pairs of `tickers` by the [source, target] `te`, and then by `p_value`.

        The diagonal and the pairs with a NaN are unranked.
        """
        te, p_value = np.broadcast_arrays(te, p_value)
        is_missing = np.isnan(te) | np.isnan(p_value)
        is_unranked = is_missing | np.eye(len(te), dtype=bool)
        cells = np.flatnonzero(~is_unranked)
        keys = pl.DataFrame({"te": -te.ravel()[cells], "p": p_value.ravel()[cells], "cell": cells})
        ranked = keys.sort("te", "p").select("cell", rank=pl.struct("te", "p").rle_id())
        ranks = np.full(te.shape, _UNRANKED, np.int32)
        ranks.ravel()[ranked["cell"].to_numpy()] = ranked["rank"].to_numpy()
        return cls(tuple(tickers), ranks)

    def reindex(self, tickers: tuple[str, ...]) -> Ranking:
        """Return the ranks in the order of `tickers`. The pairs of a new ticker are unranked."""
        if tickers == self.tickers:
            return self
        index_by_ticker = {ticker: index for index, ticker in enumerate(self.tickers)}
        indices = [index_by_ticker.get(ticker, -1) for ticker in tickers]
        padded = np.pad(self.ranks, (0, 1), constant_values=_UNRANKED)
        return Ranking(tickers, padded[np.ix_(indices, indices)])


def consistency(earlier: Any, later: Any, k: int = 8) -> Consistency:
    """Score how well one matrix ranks the top `k` of each row, and of each column, of another.

    Pairs rank by TE and then by p-value, and remaining ties score their expected value. The
    diagonal is excluded, as are pairs that are NaN in either matrix. With fewer than three tickers
    there is nothing to rank, and all scores are NaN.

    Args:
        earlier: An `Influence`, or a square [source, target] array or frame. Its top `k` are the
            positives.
        later: The same, which ranks them. If both name their tickers, they are matched by ticker,
            and otherwise by position.
        k: The number of positives per row and per column.

    Raises:
        InputError: The arrays differ in shape, or the results have no ticker in common.
    """
    earlier_ranking, later_ranking = _align_rankings(earlier, later)
    return compute_consistencies([earlier_ranking], later_ranking, k)[0]


def compute_consistencies(earlier: Sequence[Ranking], later: Ranking, k: int) -> list[Consistency]:
    """Score one ranking against several, which is faster than one `consistency` call for each.

    Args:
        earlier: The rankings whose top `k` are the positives, with the tickers of `later`.
        later: The ranking to score.
        k: The number of positives per row and per column.
    """
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"k must be a whole number from 1, not {k!r}.")
    ticker_count, earlier_ranks = len(later.ranks), np.array([ranking.ranks for ranking in earlier])
    is_ranked = (earlier_ranks != _UNRANKED) & (later.ranks != _UNRANKED)
    # (earlier or later, ranking, by source or by target, ticker, candidate)
    stacked = np.full((2, len(earlier), 2, ticker_count, ticker_count), _UNRANKED, np.int32)
    for ranks, destination in zip((earlier_ranks, later.ranks), stacked, strict=True):
        np.copyto(destination[:, 0], ranks, where=is_ranked)
        destination[:, 1] = destination[:, 0].mT
    scores = _compute_average_precision(stacked.reshape(2, -1, ticker_count), k)
    precisions, chance_levels = scores.reshape(2, len(earlier), 2, ticker_count)
    candidate_counts = np.count_nonzero(is_ranked, axis=2).max(axis=1)
    effective_ks = np.minimum(k, candidate_counts // 2).tolist()
    return [
        Consistency(
            row=_compute_nanmean(by_source),
            column=_compute_nanmean(by_target),
            chance=_compute_nanmean(chance),
            k=effective_k,
            tickers=later.tickers,
            by_source=by_source,
            by_target=by_target,
        )
        for (by_source, by_target), chance, effective_k in zip(
            precisions, chance_levels, effective_ks, strict=True
        )
    ]


def _align_rankings(earlier: Any, later: Any) -> tuple[Ranking, Ranking]:
    """Rank both matrices, over the tickers that they share if both name their tickers."""
    earlier_ranking, earlier_has_labels = _to_ranking(earlier, "earlier")
    later_ranking, later_has_labels = _to_ranking(later, "later")
    earlier_tickers = set(earlier_ranking.tickers)
    # A frame whose labels are 0, 1, ... in order looks unlabelled, unless the other permutes them.
    are_frames = hasattr(earlier, "columns") and hasattr(later, "columns")
    is_permutation = are_frames and earlier_tickers == set(later_ranking.tickers)
    if (earlier_has_labels and later_has_labels) or is_permutation:
        tickers = tuple(ticker for ticker in later_ranking.tickers if ticker in earlier_tickers)
        if not tickers:
            raise InputError("The two results have no ticker in common.")
        return earlier_ranking.reindex(tickers), later_ranking.reindex(tickers)
    if earlier_ranking.ranks.shape != later_ranking.ranks.shape:
        raise InputError(
            "Expected square matrices of one size, but earlier has the shape "
            f"{earlier_ranking.ranks.shape} and later has {later_ranking.ranks.shape}."
        )
    return earlier_ranking, later_ranking


def _to_ranking(matrix: Any, parameter: str) -> tuple[Ranking, bool]:
    """Rank the argument named `parameter`. Also return whether it names its tickers."""
    if isinstance(matrix, Ranking):
        return matrix, True
    if isinstance(matrix, Influence):
        return Ranking.from_matrices(matrix.tickers, matrix.te, matrix.p_value), True
    tickers, values = extract_labelled_matrix(matrix, parameter)
    numbers = list(map(str, range(len(values))))
    return Ranking.from_matrices(tickers or numbers, values), tickers is not None


def _compute_average_precision(ranks: IntArray, k: int) -> FloatArray:
    """Compute the expected average precision over all ways to break ties, and its chance level.

    Args:
        ranks: The (earlier or later, row, candidate) ranks.
        k: The largest number of positives in a row.

    Returns:
        An array of shape (average precision or chance level, row).
    """
    (earlier, later), (sorted_earlier, sorted_later) = ranks, np.sort(ranks)
    column_count = ranks.shape[2]
    candidate_count = np.count_nonzero(earlier != _UNRANKED, axis=1, keepdims=True)
    positive_count = np.clip(candidate_count // 2, 1, k)
    cutoff = np.take_along_axis(sorted_earlier, positive_count - 1, axis=1)

    # Only the entries that can be in the earlier top k matter. Take them in their later order.
    is_eligible = sorted_earlier <= np.minimum(cutoff, _UNRANKED - 1)
    selected_count: int = max(int(np.count_nonzero(is_eligible.any(axis=0))), 1)
    selected = np.argpartition(earlier, selected_count - 1)[:, :selected_count]
    later_order = np.argsort(np.take_along_axis(later, selected, axis=1))
    selected = np.take_along_axis(selected, later_order, axis=1)
    earlier, later = (np.take_along_axis(side, selected, axis=1) for side in ranks)

    # The entries tied at the cutoff are sampled without replacement into the remaining slots of the
    # top k, so their indicators of being positive have a negative covariance.
    is_tied, is_above_cutoff = earlier == cutoff, earlier < cutoff
    tied_count = is_tied.sum(axis=1, keepdims=True)
    slot_count = positive_count - np.sum(is_above_cutoff, axis=1, keepdims=True)
    positive_probability = is_above_cutoff + is_tied * slot_count / tied_count
    marginal_probability = slot_count / tied_count
    conditional_probability = (slot_count - 1) / np.maximum(tied_count - 1, 1)
    covariance = is_tied * marginal_probability * (conditional_probability - marginal_probability)

    # In the later ranking, each entry's group of ties occupies the positions [start, end).
    start, end = _find_tie_ranges(sorted_later, later)
    selected_tie_ranges = _find_tie_ranges(later, later)
    reciprocals = 1 / np.arange(1, column_count + 1)
    harmonic = np.r_[0, np.cumsum(reciprocals)]
    reciprocal_rank = (harmonic[end] - harmonic[start]) / (end - start)
    # The expectation of 1/rank times the indicator that one given member of the group is ahead.
    tie_weight = (1 - (start + 1) * reciprocal_rank) / np.maximum(end - start - 1, 1)

    def sum_preceding(values: FloatArray | BoolArray) -> FloatArray:
        """Compute the expected sum of `values` ahead of each entry, divided by its rank."""
        cumulative = np.hstack([np.zeros((len(values), 1)), np.cumsum(values, axis=1)])
        before_group, through_group = (
            np.take_along_axis(cumulative, bound, axis=1) for bound in selected_tie_ranges
        )
        rest_of_group = through_group - before_group - values
        return np.asarray(before_group * reciprocal_rank + rest_of_group * tie_weight)

    independent_term = positive_probability * (
        reciprocal_rank + sum_preceding(positive_probability)
    )
    precisions = independent_term + covariance * sum_preceding(is_tied)
    average_precision = precisions.sum(axis=1, keepdims=True) / positive_count

    count = np.maximum(candidate_count, 2)
    harmonic_index: IntArray = np.minimum(count, column_count)
    harmonic_sum = harmonic[harmonic_index]
    other_positive_rate = (positive_count - 1) / (count - 1)
    chance = (other_positive_rate * (count - harmonic_sum) + harmonic_sum) / count
    scores = np.where(candidate_count >= 2, [average_precision, chance], np.nan)
    return scores[..., 0]


def _find_tie_ranges(sorted_ranks: IntArray, ranks: IntArray) -> tuple[IntArray, IntArray]:
    """Find, row by row, where the equals of each of `ranks` start and end in `sorted_ranks`."""
    # With the row's index in the high bits, one binary search serves all rows.
    rows = np.arange(len(sorted_ranks))[:, None]
    row_keys = rows << _RANK_BITS
    sorted_keys, query_keys = (sorted_ranks + row_keys).ravel(), ranks + row_keys
    row_offsets = rows * sorted_ranks.shape[1]
    starts = sorted_keys.searchsorted(query_keys, "left") - row_offsets
    ends = sorted_keys.searchsorted(query_keys, "right") - row_offsets
    return starts, ends


def _compute_nanmean(scores: FloatArray) -> float:
    """Compute the mean of the scores that are not NaN, without numpy's warning if all are."""
    valid = scores[~np.isnan(scores)]
    return float(valid.mean()) if len(valid) else float("nan")
