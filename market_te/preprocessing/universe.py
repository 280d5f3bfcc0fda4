"""Selection of a run's tickers, and resolution of their names.

A *raw name* is a ticker as a reader yields it, possibly followed by `VENUE_SEPARATOR` and a venue.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import polars as pl

from market_te.core.errors import InputError
from market_te.core.events import VENUE_SEPARATOR
from market_te.core.time import MINUTE

# Data with more tickers is treated as a whole market and subsampled, unless tickers are listed.
MAX_UNLISTED_TICKERS = 1024
_MOST_ACTIVE_COUNT = 64
_ACTIVITY_SAMPLE_MINUTES = 5
_MAX_TICKERS_IN_MESSAGE = 8
# The US tape marks preferred shares, rights and "when issued" in lower case: BCpC is not BCPC.
_SUFFIXED_TICKER_PATTERN = re.compile(r"[A-Z]+p[A-Z][A-Z.w]*|[A-Z]{2,}[prw]+")
_log = logging.getLogger(__name__)


def filter_tickers(events: pl.DataFrame, requested_tickers: Sequence[str] | None) -> pl.DataFrame:
    """Return the `events` of `requested_tickers`, or all if it is None.

    A requested name without a venue matches that ticker on every venue.
    """
    if requested_tickers is None:
        return events
    requested = set(requested_tickers)
    matches = [name for name in events["ticker"].unique() if requested & _get_aliases(name)]
    return events.filter(pl.col("ticker").is_in(matches))


def select_most_active_tickers(tables: Iterable[pl.DataFrame]) -> list[str]:
    """Return the 64 tickers with the most events in the first five minutes of the event `tables`.

    Ranking by later data would introduce look-ahead bias.
    """
    counts: pl.DataFrame | None = None
    minute = pl.col("minute")
    for table in tables:
        new_counts = table.group_by("ticker", minute=pl.col("time").to_physical() // MINUTE).len()
        counts = new_counts if counts is None else counts.vstack(new_counts)
        counts = counts.filter(minute < minute.min() + _ACTIVITY_SAMPLE_MINUTES)
    assert counts is not None
    totals = (
        counts.group_by("ticker").agg(pl.sum("len")).sort("len", "ticker", descending=[True, False])
    )
    tickers = totals["ticker"].head(_MOST_ACTIVE_COUNT).to_list()
    _log.warning(
        "The data has more than %s tickers. Taking the %d most active of its first %d minutes; "
        "set data.tickers to choose others.",
        f"{MAX_UNLISTED_TICKERS:,}",
        len(tickers),
        _ACTIVITY_SAMPLE_MINUTES,
    )
    return tickers


def resolve_venue_names(raw_names: Iterable[str]) -> dict[str, str]:
    """Map `raw_names` to final names. Only a ticker on several venues keeps one: `BTC@bybit`."""
    tickers = {name: name.partition(VENUE_SEPARATOR)[0] for name in raw_names}
    venue_counts = Counter(ticker for name, ticker in tickers.items() if VENUE_SEPARATOR in name)
    qualified_names = {
        name: name.replace(VENUE_SEPARATOR, "@")
        for name, ticker in tickers.items()
        if venue_counts[ticker] > 1
    }
    if examples := sorted(qualified_names.values())[:2]:
        _log.warning("Tickers on several venues are separate series, such as %s and %s.", *examples)
    return tickers | qualified_names


def find_missing_tickers(
    raw_names: Sequence[str], requested_tickers: Sequence[str] | None
) -> list[str]:
    """Return the distinct `requested_tickers` that match none of `raw_names`."""
    aliases = {alias for name in raw_names for alias in _get_aliases(name)}
    return [name for name in dict.fromkeys(requested_tickers or ()) if name not in aliases]


def resolve_ticker_names(
    raw_names: Sequence[str], requested_tickers: Sequence[str] | None
) -> dict[str, str]:
    """Map `raw_names` to final names, and warn of the `requested_tickers` that have no data.

    Raises:
        InputError: No requested ticker has data, or a ticker has two spellings.
    """
    if missing := find_missing_tickers(raw_names, requested_tickers):
        suffix = ", ..." if len(missing) > _MAX_TICKERS_IN_MESSAGE else ""
        missing_text = ", ".join(missing[:_MAX_TICKERS_IN_MESSAGE]) + suffix
        if len(missing) == len(set(requested_tickers or ())):
            raise InputError(f"The data has none of the tickers {missing_text}.")
        _log.warning("The data has nothing for %s.", missing_text)
    final_names = resolve_venue_names(raw_names)
    check_ticker_spelling(final_names.values())
    return final_names


def check_ticker_spelling(tickers: Iterable[str]) -> None:
    """Raise `InputError` if two of `tickers` differ only in case or by a trailing dot."""
    first_spellings: dict[str, str] = {}
    for ticker in tickers:
        if _SUFFIXED_TICKER_PATTERN.fullmatch(ticker):
            continue
        first_spelling = first_spellings.setdefault(ticker.casefold().rstrip("."), ticker)
        if first_spelling != ticker:
            raise InputError(
                f"The data has both {first_spelling!r} and {ticker!r}. Spell a ticker one way."
            )


def _get_aliases(raw_name: str) -> set[str]:
    """Return the names by which a user can request `raw_name`."""
    ticker = raw_name.partition(VENUE_SEPARATOR)[0]
    return {raw_name, ticker, raw_name.replace(VENUE_SEPARATOR, "@")}
