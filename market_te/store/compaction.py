"""Merge the chunk files of a finished hour into one file.

The compacted file is written before its chunks' files are deleted, and a reader prefers a chunk's
own file. So a concurrent read or a crash is safe at any point.
"""

import json
from itertools import groupby

import polars as pl

from market_te.core.time import HOUR
from market_te.store import layout
from market_te.store.checksum import write_parquet
from market_te.store.chunks import CHUNK_STARTS_KEY, ChunkFiles

# Fewer files than this waste too little space to be worth compacting.
_MIN_CHUNK_COUNT = 32
# Reading one window from a larger compacted file would be slow.
_MAX_CELL_COUNT = 8_000_000


def list_compactable_hours(files: ChunkFiles, until_ns: int) -> list[int]:
    """List the start, in ns, of each hour of `files` that ends by `until_ns` and has many files."""
    starts = files.list_uncompacted_starts(0, until_ns // HOUR * HOUR - 1)
    return [
        hour * HOUR
        for hour, hour_starts in groupby(starts, lambda start: start // HOUR)
        if len(list(hour_starts)) >= _MIN_CHUNK_COUNT
    ]


def compact_hour(files: ChunkFiles, hour_ns: int) -> None:
    """Merge the chunks of `files` in the hour that starts at `hour_ns`.

    A chunk whose tickers differ from those of the hour's first chunk keeps its own file.
    """
    starts = files.list_starts(hour_ns, hour_ns + HOUR - 1)
    tables: dict[int, pl.DataFrame] = {}
    for start in starts:
        if (table := files.read_chunk(start)) is None:
            continue
        if table.height * table.width * len(starts) > _MAX_CELL_COUNT:
            return
        if table.schema == next(iter(tables.values()), table).schema:
            tables[start] = table
        elif not layout.get_chunk_path(files.directory, start).exists():
            return  # only the existing compacted file has this chunk, so it must not be replaced
    if tables:
        write_parquet(
            layout.get_compacted_path(files.directory, hour_ns),
            pl.concat(tables.values(), rechunk=True),
            {CHUNK_STARTS_KEY: json.dumps(list(tables))},
        )
    for start in tables:
        layout.get_chunk_path(files.directory, start).unlink(missing_ok=True)
