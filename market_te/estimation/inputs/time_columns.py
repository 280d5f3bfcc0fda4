"""Detection and parsing of the columns that hold a table's row times.

The readers are imported inside functions, because they load polars and an array does not need it.
"""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from market_te.core.errors import InputError

type NamedColumns = list[tuple[str, Any]]

# The smallest number that is read as a Unix timestamp, and the range of dates written as YYYYMMDD.
_MIN_UNIX_TIMESTAMP = 400_000_000
_MIN_NUMERIC_DATE, _MAX_NUMERIC_DATE = 19700101, 22000101
# How far a fractional time may be from its grid point.
_GRID_TOLERANCE_BINS = 0.01
# A time of day is parsed on this date, which is then subtracted.
_PLACEHOLDER_DATE = "1970-01-02"


def contains_times(name: str, values: Any) -> bool:
    """Return whether the array `values`, from the column `name`, holds times and not a ticker."""
    from market_te.readers.formats.vocabulary import is_time_column

    if values.dtype.kind in "Mm":
        return True
    if values.dtype.kind in "OUS":
        return is_time_column(name) or (len(values) > 0 and _is_time_text(values[0]))
    if values.dtype.kind not in "iuf" or len(values) < 3:
        return is_time_column(name)
    # TIME and DATE are also tickers. Under any name, changes and counts are not monotonic.
    if is_time_column(name) and not (name.isupper() and _has_mixed_directions(values)):
        return True
    return _is_strictly_monotonic(values) and (name in ("t", "ts") or _is_in_date_range(values))


def parse_time_columns(columns: NamedColumns) -> Any:
    """Parse row times from one column, or from a date and a time of day.

    Args:
        columns: The (name, array) of each time column. Only the first two are read.

    Returns:
        An array of datetimes, durations or integer bin numbers.

    Raises:
        InputError: If a time is missing, invalid, ambiguous or off a regular grid.
    """
    parsed = [_parse_times(name, values) for name, values in columns[:2]]
    dates, *others = sorted(parsed, key=lambda times: times.dtype.kind != "M")
    if dates.dtype.kind != "M" or not others or np.any(dates != dates.astype("datetime64[D]")):
        return dates
    [times] = others
    return dates + times if times.dtype.kind == "m" else times


def _is_time_text(value: object) -> bool:
    """Return whether `value` starts like a time, or contains a year from 1900 to 2099."""
    from market_te.readers.timestamps import TIME_PREFIX_PATTERN

    text = str(value)
    return bool(TIME_PREFIX_PATTERN.match(text) or re.search(r"(?<!\d)(19|20)\d\d(?!\d)", text))


def _has_mixed_directions(values: Any) -> bool:
    directions = np.sign(np.diff(values))
    return len(np.unique(directions)) > 1


def _is_strictly_monotonic(values: Any) -> bool:
    return bool(np.all(values[1:] > values[:-1]) or np.all(values[1:] < values[:-1]))


def _is_in_date_range(values: Any) -> bool:
    """Return whether all numeric `values` could be Unix timestamps, or all YYYYMMDD dates."""
    minimum = values.min()
    if minimum >= _MIN_UNIX_TIMESTAMP:
        return True
    return bool(_MIN_NUMERIC_DATE <= minimum <= values.max() < _MAX_NUMERIC_DATE)


def _parse_times(name: str, values: Any) -> Any:
    """Parse one column into datetimes, durations or bin numbers."""
    import polars as pl

    from market_te.readers.dates import AmbiguousDatesError
    from market_te.readers.errors import InvalidRowsError
    from market_te.readers.text import LINE_COLUMN
    from market_te.readers.timestamps import TimestampParser

    if np.any(values != values) or (values.dtype == object and None in values):
        raise InputError(f"Column {name!r} has a missing time. Every row needs one.")
    if values.dtype.kind in "Mm" or not len(values):
        return values
    is_numeric = values.dtype.kind in "iuf"
    if is_numeric and not _is_in_date_range(values):
        return _parse_period_numbers(name, values)
    if values.dtype.kind == "f":  # a float's last digits are rounding error
        values = np.array([f"{value:.3f}" for value in values])
    table = pl.DataFrame({"time": values if values.dtype.kind in "iu" else values.astype(str)})
    if not is_numeric and table["time"].str.contains(r"^\d{4}-\d\d(-\d\d)?$").all():
        with suppress(ValueError):  # unlike the dates in an event file, these may precede 1970
            return values.astype(str).astype("datetime64[D]")
    is_time_of_day = not is_numeric and table["time"].str.contains(r"^\d\d?:").all()
    if is_time_of_day:
        table = table.with_columns(date=pl.lit(_PLACEHOLDER_DATE))
    try:
        times = TimestampParser().parse_times(table.with_row_index(LINE_COLUMN)).to_numpy()
    except AmbiguousDatesError as error:
        raise InputError(
            f"In column {name!r}, {error.ambiguity} Convert it to datetimes."
        ) from None
    except InvalidRowsError as error:
        row_index = error.line_numbers[0]
        raise InputError(f"In column {name!r}, row {row_index}: {error.problem}") from None
    except InputError as error:
        raise InputError(f"In column {name!r}, {error}") from None
    return times - np.datetime64(_PLACEHOLDER_DATE) if is_time_of_day else times


def _parse_period_numbers(name: str, values: Any) -> Any:
    """Parse YYYYMM months, or else convert numeric times in any unit to integer bin numbers."""
    if np.all(values % 1 == 0):
        integers = values.astype(np.int64)
        years, months = np.divmod(integers, 100)
        if np.all((years >= 1800) & (years < 2200) & (months >= 1) & (months <= 12)):
            return (12 * (years - 1970) + months - 1).astype("datetime64[M]")
        return integers
    distinct = np.unique(values)
    bin_width = np.diff(distinct).min(initial=np.ptp(distinct) or 1)
    positions = (values - distinct[0]) / bin_width
    bin_numbers = np.round(positions)
    if np.abs(positions - bin_numbers).max() > _GRID_TOLERANCE_BINS:
        raise InputError(
            f"The times in column {name!r} are not on a regular grid: not all are multiples of "
            f"the smallest step, {bin_width:g}. Bin them with `bin_events`."
        )
    return bin_numbers.astype(np.int64)
