"""The text summary of `market-te compare`."""

import polars as pl

from market_te.analysis.summaries.formatting import MAX_LISTED_ROWS, TextRows
from market_te.core.formatting import format_text_table
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL


def format_market_comparison(table: pl.DataFrame) -> str:
    """Return one sentence about `table`, a result of `compare` with the scope "market"."""
    row = table.row(0, named=True)
    levels = f"from {row['first_te']:.4f} to {row['second_te']:.4f} nats"
    if row["q_value"] > SIGNIFICANCE_LEVEL:
        return f"Connectedness went {levels}, which is within its error."
    verb = "rose" if row["difference"] > 0 else "fell"
    return f"Connectedness {verb} {levels}, beyond its error (p = {row['q_value']:.1g})."


def format_comparison(table: pl.DataFrame) -> str:
    """Summarize the pairs that differ significantly in `table`, a result of `compare`."""
    changed = table.filter(pl.col("q_value") <= SIGNIFICANCE_LEVEL)
    if changed.is_empty():
        return f"  None of {len(table):,} pairs differs beyond its error."
    rows: TextRows = [("source", "target", "first TE", "second TE", "difference", "error", "q")]
    rows += [
        (
            pair["source"],
            pair["target"],
            f"{pair['first_te']:.4f}",
            f"{pair['second_te']:.4f}",
            f"{pair['difference']:+.4f}",
            f"{pair['standard_error']:.4f}",
            f"{pair['q_value']:.2g}",
        )
        for pair in changed.head(MAX_LISTED_ROWS).iter_rows(named=True)
    ]
    increase_count = int((changed["difference"] > 0).sum())
    decrease_count = len(changed) - increase_count
    return (
        f"  Of {len(table):,} pairs, {increase_count:,} rose and {decrease_count:,} fell beyond "
        f"their errors. The clearest, in nats:\n{format_text_table(rows)}"
    )
