"""The one-line message of a shock."""

from collections.abc import Sequence
from math import ceil

import polars as pl

from market_te.core.errors import InputError
from market_te.core.formatting import format_name_list
from market_te.core.time import DAY, HOUR, MINUTE, SECOND, to_datetime
from market_te.detection.shocks.schema import EXTENSION, GAP

_MAX_NAMED_TICKERS = 6
# Beyond this many followers, only their number is given.
_MAX_NAMED_FOLLOWERS = 3
_UNITS_NS = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": SECOND}


def describe_shock(rows: pl.DataFrame, timezone: str = "UTC") -> str:
    """Return a message such as "14:30:03 AAA and BBB moved first; CCC followed within a second".

    Args:
        rows: The rows of one shock, or those that are known so far.
        timezone: The time zone of the message's time. A shock in daily bins has its date instead.

    Raises:
        InputError: `rows` are not those of one shock.
    """
    if (shock_count := rows["shock_id"].n_unique()) != 1:
        raise InputError(
            f"rows must belong to one shock, not {shock_count}. "
            'Split the table with partition_by("shock_id").'
        )
    rows = rows.sort("onset", "ticker")
    time = _format_onset(rows, timezone)
    if (rows["kind"] == GAP).all():
        return f"{time} {_format_tickers(rows['ticker'])} resumed after a gap{_format_size(rows)}"
    if (rows["kind"] == EXTENSION).all():
        names = _format_tickers(rows["ticker"].sort())
        return f"{time} {names} went on moving{_format_size(rows, ' so far')}"
    origins, followers = rows.filter("is_origin"), rows.filter(~pl.col("is_origin"))
    # Within the group no order is claimed, so the names are alphabetical.
    names = _format_tickers(origins["ticker"].sort())
    if followers.is_empty():
        verb = "moved together" if len(origins) > 1 else "moved"
        return f"{time} {names} {verb}{_format_size(origins)}"
    follower_names = f"{len(followers)} more"
    if len(followers) <= _MAX_NAMED_FOLLOWERS:
        follower_names = _format_tickers(followers["ticker"])
    delay = _format_delay(max(followers["delay_seconds"]))
    message = f"{time} {names} moved first{_format_size(origins)}; "
    message += f"{follower_names} followed within {delay}"
    if len(unquoted := followers.filter(~pl.col("was_quoted"))["ticker"]):
        subject = f"{len(unquoted)} of them"
        if len(unquoted) <= _MAX_NAMED_FOLLOWERS:
            subject = _format_tickers(unquoted)
        message += f" ({subject} had no quote until then)"
    return message


def _format_onset(rows: pl.DataFrame, timezone: str) -> str:
    """Format the onset of the first of `rows`."""
    if rows["onset"].dtype.is_integer():
        return f"Row {rows['onset'][0]}:"
    if rows["onset"].dtype == pl.Duration:
        return str(rows["onset"][0])
    onset_ns, detected_ns = (rows[name].dt.epoch("ns")[0] for name in ("onset", "detected_at"))
    if (detected_ns - onset_ns) % DAY == 0:
        # A date is stored as midnight UTC, which is the previous day in a western time zone.
        return f"{to_datetime(onset_ns, timezone if onset_ns % DAY else 'UTC'):%Y-%m-%d}"
    return f"{to_datetime(onset_ns, timezone):%H:%M:%S}"


def _format_tickers(tickers: pl.Series) -> str:
    names: Sequence[str] = tickers.to_list()
    if len(names) > _MAX_NAMED_TICKERS:
        named_count = _MAX_NAMED_TICKERS - 1
        names = [*names[:named_count], f"{len(names) - named_count} others"]
    return format_name_list(names, "and") if len(names) > 1 else names[0]


def _format_size(rows: pl.DataFrame, suffix: str = "") -> str:
    """Format the largest move in basis points, with its ticker if there are several."""
    if (sizes := rows["move_bps"]).null_count():
        return ""
    index = int(sizes.abs().to_numpy().argmax())
    ticker = f"{rows['ticker'][index]} " if len(rows) > 1 else ""
    decimals = 0 if abs(sizes[index]) >= 10 else 1
    return f" ({ticker}{sizes[index]:+,.{decimals}f} bp{suffix})"


def _format_delay(delay_seconds: float) -> str:
    """Round the delay up to a whole number of its largest unit. Over 45 s, that is minutes."""
    delay_ns = max(round(delay_seconds * SECOND), SECOND)
    unit, unit_ns = next(item for item in _UNITS_NS.items() if delay_ns > 0.75 * item[1])
    count = ceil(delay_ns / unit_ns)
    return f"{count} {unit}s" if count > 1 else f"{'an' if unit == 'hour' else 'a'} {unit}"
