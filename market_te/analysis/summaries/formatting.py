"""Conventions that the summaries' tables share."""

# A table lists at most this many pairs or tickers.
MAX_LISTED_ROWS = 10

type TextRows = list[tuple[str, ...]]


def format_optional(value: float | None, format_spec: str) -> str:
    """Format `value` by `format_spec`, or as a dash if it is None."""
    return "-" if value is None else format(value, format_spec)
