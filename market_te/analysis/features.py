"""The per-ticker features of one window. `docs/research.md` defines the columns."""

import numpy as np
import polars as pl

from market_te.analysis.flows import compute_flows, select_leading_te, select_significant_te
from market_te.analysis.rank_consistency import Consistency
from market_te.core.array_types import FloatArray
from market_te.estimation.fields import DIRECT_PREFIX
from market_te.estimation.result import Influence

# The suffix of each feature of a ticker's strongest source, and the matrix that it is read from.
_EDGE_FEATURES = {"te": "te", "lag": "lag", "sign": "sign"}
_LEAD_TEST_FEATURES = {"standard_error": "standard_error", "q_value": "lead_q_value"}


def compute_features(
    result: Influence, scores: Consistency | None, coefficients: FloatArray | None = None
) -> pl.DataFrame:
    """Compute a row of features per ticker, with lags in bins.

    Args:
        result: The window's estimates.
        scores: Its consistency with an earlier window, if there is one.
        coefficients: The (ticker,) result of `compute_leader_coefficients`, if it is known.

    Returns:
        The flows, the `rank` by net flow from 1, the strongest leader, the consistency, the
        leader's error and test, the flows and the strongest source in the direct graph, and the
        leader's coefficient. What is unknown is null.
    """
    ticker_count = len(result.tickers)
    leaders = _select_strongest_sources(
        result, select_leading_te(result), "leader", _EDGE_FEATURES | _LEAD_TEST_FEATURES
    )
    lead_test_columns = [f"leader_{suffix}" for suffix in _LEAD_TEST_FEATURES]
    unknown = np.full(ticker_count, np.nan)
    return compute_flows(result).with_columns(
        pl.col("net_flow").rank("min", descending=True).cast(pl.Int64).alias("rank"),
        *leaders.drop(lead_test_columns),
        _to_nullable_series("row_consistency", scores.by_source if scores else unknown),
        _to_nullable_series("column_consistency", scores.by_target if scores else unknown),
        *leaders.select(lead_test_columns),
        *_compute_direct_features(result),
        _to_nullable_series(
            "leader_coefficient", unknown if coefficients is None else coefficients
        ),
    )


def compute_leader_coefficients(
    result: Influence, sources: FloatArray, targets: FloatArray
) -> FloatArray:
    """Regress each target on its strongest leader at their lag, by ordinary least squares.

    Args:
        result: The window's estimates.
        sources: The window's (ticker, time) source series, with NaN where missing.
        targets: Its (ticker, time) target series.

    Returns:
        The (ticker,) slopes, in the data's own units. A target with no leader has NaN.
    """
    te, slopes = select_leading_te(result), np.full(len(targets), np.nan)
    for target in np.flatnonzero(te.any(axis=0)):
        source = te[:, target].argmax()
        lag = result.lag[source, target]
        lagged_source, current_target = sources[source, :-lag], targets[target, lag:]
        samples = np.array([lagged_source, current_target])
        is_complete = ~np.isnan(samples).any(axis=0)
        samples = samples[:, is_complete]
        if samples.shape[1] > 1 and np.ptp(samples[0]):
            variance, covariance = np.cov(samples)[0]
            slopes[target] = covariance / variance
    return slopes


def _compute_direct_features(result: Influence) -> pl.DataFrame:
    """Compute the flows and strongest sources of the direct graph, or nulls if there is none."""
    graph = getattr(result, "direct", result)
    flows = compute_flows(graph).select(pl.exclude("ticker").name.prefix(DIRECT_PREFIX))
    table = flows.hstack(
        _select_strongest_sources(
            graph, select_significant_te(graph), "direct_source", _EDGE_FEATURES
        )
    )
    return table if hasattr(result, "direct") else table.clear(len(table))


def _select_strongest_sources(
    result: Influence, te: FloatArray, prefix: str, features: dict[str, str]
) -> pl.DataFrame:
    """Return each target's source with the largest `te` and that pair's `features`, or nulls."""
    sources, targets = te.argmax(axis=0), np.arange(len(te))
    columns = {
        f"{prefix}_{suffix}": getattr(result, matrix)[sources, targets]
        for suffix, matrix in features.items()
    }
    table = pl.DataFrame(
        {prefix: pl.Series(result.tickers).gather(sources), **columns}, nan_to_null=True
    )
    has_source = pl.Series(te[sources, targets] > 0)
    return table.select(pl.when(has_source).then(pl.all()))


def _to_nullable_series(name: str, values: FloatArray) -> pl.Series:
    return pl.Series(name, values, pl.Float64, nan_to_null=True)
