"""Test whether each pair's TE, or connectedness, differs between two independent estimates."""

from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from market_te.analysis.flows import select_significant_te
from market_te.core.array_types import BoolArray, FloatArray
from market_te.core.errors import InputError
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL, compute_q_values
from market_te.estimation.result import NO_DIRECT_GRAPH_MESSAGE, Influence

# The log-likelihood ratio, in nats over all rows, at which an edge may still be missed or barely
# detected: a z-score of about 4. Its TE is then shrunk to nearly 0, with an equally small error.
_DETECTION_LIMIT_NATS = 8
# Tickers are more correlated in the bursts that carry most TE than over a whole window. Between
# random halves of recorded hours, total TE varies up to 1.5 times as much as the formula says.
_TOTAL_ERROR_FACTOR = 2
# Total TE also drifts from minute to minute, so interleaved halves of one day differ by more than
# their sampling errors. This much of each total counts as error too.
_TOTAL_DRIFT_SHARE = 0.12


class PairDifferences(NamedTuple):
    """[source, target] matrices of the second estimate's TE minus the first's, and its test."""

    difference: FloatArray
    standard_error: FloatArray
    q_value: FloatArray
    p_value: FloatArray


def compute_differences(first: Influence, second: Influence) -> PairDifferences:
    """Test each pair's TE in `second` against that in `first`, with a two-sided z-test.

    The two must have the same tickers in the same order, and share no bins. The q-values are
    Benjamini–Hochberg's.
    """
    larger_te = np.maximum(first.te, second.te)
    errors = np.array([_widen_standard_error(result, larger_te) for result in (first, second)])
    p_value = _compute_p_values(np.array([first.te, second.te]), errors)
    return PairDifferences(
        second.te - first.te, np.hypot(*errors), compute_q_values(p_value), p_value
    )


def compare(
    first: Influence, second: Influence, scope: Literal["pairs", "market"] = "pairs"
) -> pl.DataFrame:
    """Return each pair's TE in `second` minus that in `first`, most significant first.

    Args:
        first: A result of `influence` or `store.pooled`.
        second: Another, which shares no bins with `first`, as an afternoon and a morning do not.
        scope: "market" tests all pairs together, which finds a change that is too small in each.

    Returns:
        A row per pair that both have: `source`, `target`, the `difference` and its
        `standard_error`, the `q_value` for "the TE is the same in both", `first_te` and
        `second_te`. TE is in nats. For "market" there is one row, whose `source` and `target` are
        null and whose TE is the connectedness of the pairs that both have.

    Raises:
        InputError: The results have no pair in common, or no standard errors.
    """
    if scope not in ("pairs", "market"):
        raise InputError(f'scope must be "pairs" or "market", not {scope!r}.')
    for parameter, result in (("first", first), ("second", second)):
        if not isinstance(result, Influence):
            raise InputError(
                "compare takes two results, of `influence` or of `store.pooled`, but "
                f"{parameter} has the type {type(result).__name__}."
            )
    first = first.reindex_tickers(second.tickers)
    differences = compute_differences(first, second)
    is_shared = np.isfinite(differences.difference)
    if not is_shared.any():
        raise InputError("The two results have no pair in common.")
    if not np.isfinite(differences.standard_error).any():
        raise InputError(f"A comparison needs standard errors. {NO_DIRECT_GRAPH_MESSAGE}")
    if scope == "market":
        return _compare_connectedness(first, second, is_shared)
    (sources, targets), tickers = np.nonzero(is_shared), pl.Series(second.tickers)
    matrices = differences._asdict() | {"first_te": first.te, "second_te": second.te}
    table = pl.DataFrame({"source": tickers[sources], "target": tickers[targets]}).with_columns(
        pl.Series(name, matrix[sources, targets], nan_to_null=True)
        for name, matrix in matrices.items()
    )
    return table.sort("p_value", nulls_last=True, maintain_order=True).drop("p_value")


def _compare_connectedness(first: Influence, second: Influence, pairs: BoolArray) -> pl.DataFrame:
    """Return the row of `compare` for the market, over the [source, target] mask `pairs`.

    The test sums the TE of all pairs. The number of significant ones also grows with a span's
    length, so their sum would differ between a short span and a long one of the same market.
    """
    results, target_count = (first, second), pairs.any(axis=0).sum()
    totals = np.array([result.te[pairs].sum() for result in results])
    errors = np.array([_estimate_total_error(result, pairs) for result in results])
    before, after = (
        select_significant_te(result)[pairs].sum() / target_count for result in results
    )
    has_same_direction = (after - before) * (totals[1] - totals[0]) > 0
    row = {
        "difference": after - before,
        "standard_error": np.hypot(*errors) / target_count,
        "q_value": float(_compute_p_values(totals, errors)) if has_same_direction else 1.0,
        "first_te": before,
        "second_te": after,
    }
    no_ticker = pl.Series([None], dtype=pl.String)
    return pl.DataFrame({"source": no_ticker, "target": no_ticker, **row})


def _estimate_total_error(result: Influence, pairs: BoolArray) -> float:
    """Return the standard error, in nats, of the sum of the TE of `pairs` [source, target].

    The errors of two pairs are correlated as the product of their sources' same-bin correlation
    and their targets'. A correlation that the result does not have is taken to be 1.
    """
    has_other_sources = np.isfinite(result.te.diagonal()).any()
    is_known = np.isfinite(result.correlation) & ~has_other_sources
    correlation = np.where(is_known, np.abs(result.correlation), 1)
    errors = np.where(pairs, np.nan_to_num(result.standard_error), 0)
    shared_errors: FloatArray = correlation @ errors @ correlation
    variance = _TOTAL_ERROR_FACTOR**2 * np.vdot(errors, shared_errors)
    variance += (_TOTAL_DRIFT_SHARE * result.te[pairs].sum()) ** 2
    # Shrinkage hides that even a pair with no edge has a TE of χ² / (2 · rows).
    return float(np.sqrt(variance + pairs.sum() / (2 * (result.rows or np.inf) ** 2)))


def _compute_p_values(te: FloatArray, errors: FloatArray) -> FloatArray:
    """Return the two-sided p-values of equal TE, from `te` and its `errors`, both (2, ...).

    The standard error of a TE grows with its square root, so the test compares the square roots,
    whose errors (by the delta method) do not.
    """
    from scipy import special

    te = te.clip(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        root_scale = 2 * np.sqrt(np.maximum(te, errors))
        root_errors = np.where(errors == 0, 0, errors / root_scale)
        first_root, second_root = np.sqrt(te)
        root_distance = np.abs(first_root - second_root)
        p_values: FloatArray = 2 * special.ndtr(-root_distance / np.hypot(*root_errors))
    return p_values


def _widen_standard_error(result: Influence, larger_te: FloatArray) -> FloatArray:
    """Widen the standard error of each weak estimate by the TE that shrinkage may have removed."""
    detection_limit = _DETECTION_LIMIT_NATS / (result.rows or np.inf)
    is_weak = (result.q_value > SIGNIFICANCE_LEVEL) | (result.te < detection_limit)
    missed_te = np.minimum(larger_te, detection_limit) * is_weak
    return np.hypot(result.standard_error, missed_te)
