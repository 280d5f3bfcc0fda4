"""The text summary of `market-te validate`."""

import polars as pl

from market_te.analysis.summaries.formatting import MAX_LISTED_ROWS, TextRows, format_optional
from market_te.analysis.validation import Validation
from market_te.core.formatting import format_text_table
from market_te.core.time import MILLISECOND, format_duration

_MAX_BAR_LENGTH = 30


def format_validation(validation: Validation, latency_ns: int) -> str:
    """Summarize the skill in `validation` and, if it has trades, their profit at `latency_ns`."""
    table = validation.skill
    if not (window_count := table["windows"][0]):
        return "  No skill: no window has a significant edge, and data after it was published."
    bar_scale = max(*table["edges"], 1e-9)  # positive, even if no horizon's score is
    rows: TextRows = [("horizon", "edges", "random pairs", "standard error", "skill", "")]
    rows += [
        (
            format_duration(horizon["horizon_ms"] * MILLISECOND),
            f"{horizon['edges']:+.2%}",
            f"{horizon['random']:+.2%}",
            format_optional(horizon["error"], ".2%"),
            "yes" if horizon["skill"] else "no",
            "#" * round(_MAX_BAR_LENGTH * horizon["edges"] / bar_scale),
        )
        for horizon in table.iter_rows(named=True)
    ]
    has_skill = table["skill"].any()
    verdict = f"{'Skill' if has_skill else 'No skill'} over {window_count} windows."
    if table["forecasts"].any() and not has_skill:
        verdict += " The edges do forecast, but no better than any pairs."
    caption = "Share of the forecast's variance that the source removes"
    text = f"  {verdict} {caption}:\n{format_text_table(rows)}"
    if validation.pairs.is_empty():
        return text
    return f"{text}\n{_format_profits(validation.pairs, latency_ns)}"


def _format_profits(pairs: pl.DataFrame, latency_ns: int) -> str:
    """Summarize `Validation.pairs`."""
    rows: TextRows = [
        ("source", "target", "horizon", "earned", "error", "half spread", "covers", "pays")
    ]
    rows += [
        (
            pair["source"],
            pair["target"],
            format_duration(pair["horizon_ms"] * MILLISECOND),
            *(format_optional(pair[name], ".2g") for name in ("earned", "error", "half_spread")),
            f"{pair['earned'] / pair['half_spread']:.0%}" if pair["half_spread"] else "-",
            "yes" if pair["pays"] else "no",
        )
        for pair in pairs.head(MAX_LISTED_ROWS).iter_rows(named=True)
    ]
    if pairs["half_spread"].is_null().all():
        verdict = "The store has no spreads, so it is unknown whether an edge pays"
    elif paying_count := pairs["pays"].sum():
        verdict = f"{paying_count} of {len(pairs):,} edges clearly earn more than the half spread"
    else:
        verdict = f"No edge pays: none of {len(pairs):,} clearly covers the half spread"
    return (
        f"  {verdict} at a latency of {format_duration(latency_ns)}. "
        f"The best, in units of price a trade, before fees:\n{format_text_table(rows)}"
    )
