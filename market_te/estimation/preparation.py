"""From a caller's data to the series, tickers and pairs that an estimator receives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from market_te.config.method import parse_method
from market_te.config.window_selection import DEFAULT_LAGS, select_lags_for_data
from market_te.core.array_types import BoolArray, FloatArray
from market_te.core.coverage import find_complete_rows
from market_te.core.errors import InputError, suggest_choice
from market_te.core.limits import check_window_size, compute_min_rows
from market_te.estimation.conditioning.factor_analysis import MIN_MARKET_TICKERS
from market_te.estimation.inputs.eligibility import find_ineligible_tickers
from market_te.estimation.inputs.table import SeriesTable, is_trial_list
from market_te.estimation.interface import ConditioningSet
from market_te.execution.runtime import limit_blas_threads

type GivenOption = str | Sequence[str | int] | None


@dataclass(frozen=True)
class PairSelection:
    """The tickers and pairs of a window that can be estimated.

    Attributes:
        tickers: All of the caller's tickers.
        eligible_indices: The indices in `tickers` of those that are estimated, in estimation order.
        reasons: Why each of the others is left out.
        pair_mask: [source, target] over the eligible tickers, true where enough rows overlap.
        row_count: The largest number of complete rows that any target has.
    """

    tickers: tuple[str, ...]
    eligible_indices: Sequence[int]
    reasons: Mapping[str, str]
    pair_mask: BoolArray
    row_count: int


def build_table(values: Any, lags: int | None, period: int | None) -> tuple[SeriesTable, int]:
    """Convert a caller's data to a table, and decide the number of lags.

    Args:
        values: Anything that `influence` accepts.
        lags: The caller's history length in bins. If None, the default, or fewer for short data.
        period: The length of the cycle in bins, or None.

    Returns:
        The table and the lags.
    """
    initial_lags = parse_method(lags=DEFAULT_LAGS if lags is None else lags).lags
    table = SeriesTable.from_values(values, initial_lags)
    if lags is not None:
        return table, initial_lags
    lags = select_lags_for_data(~np.isnan(table.values), period)
    return (table if lags == initial_lags else SeriesTable.from_values(values, lags)), lags


def align_sources(table: SeriesTable, values: Any, sources: Any, lags: int) -> SeriesTable:
    """Return another measure of the same tickers, aligned in time with the targets.

    Args:
        table: The targets, as built from `values`.
        values: The caller's targets. A list of trials is aligned trial by trial.
        sources: The caller's sources, in the same form as `values`.
        lags: The history length in bins.
    """
    if not is_trial_list(values, 2):
        return table.align_sources(SeriesTable.from_values(sources, lags))
    if not is_trial_list(sources, 2) or len(sources) != len(values):
        actual = len(sources) if is_trial_list(sources, 2) else "a single table"
        raise InputError(
            f"sources must be a list of as many trials as values ({len(values)}), not {actual}."
        )
    aligned_trials = [
        SeriesTable.from_values(target_trial, lags).align_sources(
            SeriesTable.from_values(source_trial, lags)
        )
        for target_trial, source_trial in zip(values, sources, strict=True)
    ]
    return SeriesTable.from_values(aligned_trials, lags)


def select_pairs(
    targets: SeriesTable, sources: SeriesTable | None, lags: int, period: int | None
) -> PairSelection:
    """Decide which tickers and pairs have enough usable data.

    Args:
        targets: The series to predict.
        sources: Another measure of the same tickers, or None if the targets are the sources.
        lags: The history length in bins.
        period: The length of the cycle in bins, or None.

    Raises:
        InputError: If the window is too large, or no ticker has enough complete rows.
    """
    check_window_size(len(targets.tickers), targets.values.shape[1] * (2 if sources else 1))
    min_rows = compute_min_rows(lags, period)
    source_rows = target_rows = find_complete_rows(~np.isnan(targets.values), lags)
    row_count = int(target_rows.sum(axis=1).max())
    if row_count < min_rows:
        may_be_transposed = len(target_rows) > target_rows.shape[1] > 0
        raise InputError(
            f"Too little data: {lags} lags need at least {min_rows + lags} bins ({min_rows} with a "
            f"complete past), and no ticker has more than {row_count} such. Give more"
            + (", or fewer lags." if lags > 1 else ".")
            + (" Rows must be times and columns tickers." if may_be_transposed else "")
        )
    reasons = find_ineligible_tickers(targets, target_rows, max(min_rows, row_count / 2))
    if sources:
        source_rows = find_complete_rows(~np.isnan(sources.values), lags)
        min_source_rows = max(min_rows, source_rows.sum(axis=1).max() / 2)
        ineligible = find_ineligible_tickers(sources, source_rows, min_source_rows)
        reasons = {name: f"{reason} as a source" for name, reason in ineligible.items()} | reasons
    eligible = [index for index, ticker in enumerate(targets.tickers) if ticker not in reasons]
    # An order that depends on the data alone makes rounding independent of the column order.
    eligible.sort(key=lambda index: _compute_sort_key(targets.values[index]))
    with limit_blas_threads():
        overlap: FloatArray = (
            source_rows[eligible].astype(np.float32) @ target_rows[eligible].astype(np.float32).T
        )
    pair_mask = overlap >= min_rows
    if not sources:
        np.fill_diagonal(pair_mask, False)
    return PairSelection(targets.tickers, eligible, reasons, pair_mask, row_count)


def resolve_given(given: GivenOption, selection: PairSelection) -> ConditioningSet:
    """Convert the caller's `given` to "market", or to indices among `selection`'s eligible tickers.

    Raises:
        InputError: If it names an unknown or ineligible ticker, or the market of too few tickers.
    """
    tickers, eligible = selection.tickers, selection.eligible_indices
    if isinstance(given, str) and given == "market":
        if len(eligible) < MIN_MARKET_TICKERS:
            raise InputError(
                f'given="market" needs at least {MIN_MARKET_TICKERS} active tickers, and there are '
                f"{len(eligible)}. Name the tickers to condition on instead."
            )
        return "market"
    names = [given] if isinstance(given, str) else [] if given is None else map(str, given)
    indices = set()
    for name in names:
        if name not in tickers:
            suggestion = suggest_choice(name, tickers)
            raise InputError(f"given names {name!r}, which is no ticker. {suggestion}")
        if name in selection.reasons:
            raise InputError(f"Cannot condition on {name}, which is {selection.reasons[name]}.")
        indices.add(eligible.index(tickers.index(name)))
    return tuple(sorted(indices))


def _compute_sort_key(series: FloatArray) -> bytes:
    """Return the signs of the first differences, which do not depend on the series' unit."""
    differences = np.nan_to_num(np.diff(series))
    return np.sign(differences).tobytes()
