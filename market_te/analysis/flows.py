"""Weighted in-degree and out-degree of a window's graph of significant edges."""

import numpy as np
import polars as pl

from market_te.core.array_types import FloatArray, IntArray
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL
from market_te.estimation.result import Influence


def select_significant_te(result: Influence) -> FloatArray:
    """Return the [source, target] TE of `result` where q ≤ 0.05, and 0 elsewhere.

    A sum that included the other pairs would only accumulate noise.
    """
    return np.where(result.q_value <= SIGNIFICANCE_LEVEL, result.te, 0.0)


def select_leading_te(result: Influence) -> FloatArray:
    """Return the [source, target] TE of `result` where the source leads, and 0 elsewhere.

    Where the lead was not tested, a significant edge leads if it is at least as large as its
    reverse. That includes a ticker's edge to itself from another measure.
    """
    leads_untested = np.isnan(result.lead_q_value) & (result.te >= result.te.T)
    leads = leads_untested | (result.lead_q_value <= SIGNIFICANCE_LEVEL)
    return np.where(leads, select_significant_te(result), 0.0)


def compute_flows(result: Influence) -> pl.DataFrame:
    """Sum the significant edges of `result` by ticker.

    Returns:
        A row per `ticker`: its `out_flow`, `in_flow` and `net_flow` in nats, and its numbers of
        `targets` and `sources`. An excluded ticker has nulls.
    """
    te, is_edge = select_significant_te(result), result.q_value <= SIGNIFICANCE_LEVEL
    out_flow, in_flow = te.sum(axis=1), te.sum(axis=0)
    table = pl.DataFrame(
        {
            "out_flow": out_flow,
            "in_flow": in_flow,
            "net_flow": out_flow - in_flow,
            "targets": is_edge.sum(axis=1),
            "sources": is_edge.sum(axis=0),
        }
    )
    estimate_counts = np.isfinite(result.te).sum(axis=1)
    is_estimated = pl.Series(estimate_counts > 0)
    return table.select(pl.Series("ticker", result.tickers), pl.when(is_estimated).then(pl.all()))


def find_top_k_indices(te: FloatArray, p_value: FloatArray, k: int) -> IntArray:
    """Find the indices of the `k` strongest estimated pairs in one row or column of a matrix.

    Pairs rank by `te` and then by `p_value`, which are both of shape (ticker,).
    """
    indices = np.lexsort((p_value, -te))[:k]
    return indices[~np.isnan(te[indices])]


def compute_connectedness(result: Influence) -> float:
    """Compute the mean significant inflow, in nats, of the estimated tickers of `result`."""
    return compute_mean_inflow(result.te, result.q_value, len(result.reasons))


def compute_mean_inflow(te: FloatArray, q_value: FloatArray, excluded_count: int) -> float:
    """Compute the connectedness, in nats, from two of a window's matrices.

    Args:
        te: The [source, target] transfer entropy, in nats.
        q_value: The [source, target] q-values.
        excluded_count: The number of tickers that have no estimates.
    """
    return float(te[q_value <= SIGNIFICANCE_LEVEL].sum()) / max(len(te) - excluded_count, 1)
