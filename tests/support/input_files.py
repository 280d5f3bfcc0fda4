"""Small CSV inputs for the tests of the readers."""

import polars as pl

from market_te import read_events
from tests.support.market_data import OPEN_NS

OPEN_MS = OPEN_NS // 10**6
CLEAN_CSV = """time,ticker,event,bid,ask
2024-01-02T14:30:00.123456789Z,NA,quote,1000.25,1000.5
2024-01-02T14:30:01.500000000Z,0700,order,,
2024-01-02T14:30:02.000000000Z,TRUE,quote,10.5,10.75
"""
FIRST_TIME_NS = 1_704_205_800_123_456_789


def make_csv(header, *rows):
    """Return `header` and 40 lines a second apart, each a time followed by `rows` in turn."""
    lines = (f"{OPEN_MS + 1000 * index},{rows[index % len(rows)]}" for index in range(40))
    return "\n".join([header, *lines])


def read_content(directory, content, name="AAA.csv", **options):
    """Write `content`, text or bytes, to `directory / name`, and read it with `options`."""
    path = directory / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_events(path, **options)


def read_contents(directory, *contents, name="data{}.csv", **options):
    """Write each of `contents` to `directory`, with its index in `name`, and read them all."""
    paths = [directory / name.format(index) for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_text(content)
    return read_events(paths, **options)


def select_rows(events, *columns):
    """Return a tuple per row of `events`: the time in ms after the open, then `columns`."""
    return events.select((pl.col("time").to_physical() - OPEN_NS) / 1e6, *columns).rows()
