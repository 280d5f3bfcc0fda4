"""Sentences that describe one pair's estimate, for hover text and panel titles."""

import math
from decimal import ROUND_CEILING, Context

from market_te.core.formatting import select_te_format
from market_te.core.time import MILLISECOND, format_duration
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL
from market_te.estimation.result import Influence

_ROUND_UP_TO_TWO_DIGITS = Context(2, ROUND_CEILING)
_VERB_BY_SIGN = {1: "follows", -1: "opposes", 0: "responds to"}


def format_q_value(q_value: float) -> str:
    """Format `q_value` rounded up, so that one just above a threshold never appears to meet it."""
    if q_value < 0.001:
        return "q < 0.001"
    return f"q {_ROUND_UP_TO_TWO_DIGITS.create_decimal(repr(float(q_value))).normalize()}"


def describe_pair(
    influence: Influence,
    source_index: int,
    target_index: int,
    bin_ms: float | None = None,
    direct: bool = False,
) -> list[str]:
    """Return sentences on a pair's sign, lag and TE, whether it is direct, and whether it leads.

    Args:
        influence: The pairwise estimates.
        source_index: The source's index in `influence.tickers`.
        target_index: The target's index in `influence.tickers`.
        bin_ms: The bin width in milliseconds, or None to give the lag in bins.
        direct: Whether to describe the pair in the direct graph instead of the pairwise one.
    """
    graph, cell = influence.direct if direct else influence, (source_index, target_index)
    source, target = influence.tickers[source_index], influence.tickers[target_index]
    if math.isnan(te := graph.te.item(cell)):
        if source_index == target_index:
            return ["A ticker is not tested against itself."]
        reason = influence.reasons.get(source) or influence.reasons.get(target)
        return [f"No estimate: {reason}." if reason else "No estimate."]
    standard_error, q_value = graph.standard_error.item(cell), graph.q_value.item(cell)
    spec = select_te_format(te) if q_value <= SIGNIFICANCE_LEVEL else ".4f"
    te_text = f"{te:{spec}}" + ("" if math.isnan(standard_error) else f" ± {standard_error:{spec}}")
    estimate = f"{'Direct TE' if direct else 'TE'} {te_text} nats, {format_q_value(q_value)}."
    if not q_value <= SIGNIFICANCE_LEVEL:
        return ["No direct edge." if direct else "No edge.", estimate]
    verb, lag_text = _VERB_BY_SIGN[graph.sign.item(cell)], _format_lag(graph.lag.item(cell), bin_ms)
    return [
        f"{target} {verb} {source} {lag_text}.",
        estimate,
        *_describe_directness(influence, cell),
        *_describe_lead_test(graph, cell),
    ]


def _format_lag(lag_bins: int, bin_ms: float | None) -> str:
    """Format a lag. Lag 1 is "within one bin", since it covers any delay up to the bin width."""
    duration = format_duration(round(lag_bins * bin_ms) * MILLISECOND) if bin_ms else None
    if lag_bins == 1:
        return f"within one bin ({duration})" if duration else "within one bin"
    return f"after {duration}" if bin_ms and bin_ms <= 1000 else f"after {lag_bins} bins"


def _describe_directness(influence: Influence, cell: tuple[int, int]) -> list[str]:
    """Return a sentence on whether the edge is direct, or none without a direct graph."""
    if not hasattr(influence, "direct"):
        return []
    if influence.direct.q_value[cell] <= SIGNIFICANCE_LEVEL:
        twin = influence.direct.twin[cell]
        if twin == "market":
            return ["Direct, from it or from the market, which it nearly copies."]
        return [f"Direct, from it or from its twin {twin}." if twin else "Direct."]
    via = influence.via[cell]
    via = "the market" if via == "market" else via
    return [f"Not direct: via {via}." if via else "Not direct."]


def _describe_lead_test(influence: Influence, cell: tuple[int, int]) -> list[str]:
    """Return a sentence on which direction is significantly stronger, or none if not tested."""
    if math.isnan(forward_q_value := influence.lead_q_value.item(cell)):
        return []
    if forward_q_value <= SIGNIFICANCE_LEVEL:
        return ["This direction beats the other."]
    if influence.lead_q_value[cell[::-1]] <= SIGNIFICANCE_LEVEL:
        return ["The other direction beats this one."]
    return ["Neither direction clearly beats the other."]
