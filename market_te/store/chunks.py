"""Read a signal's chunks of bins, each from its own file or from its hour's compacted file.

A chunk's own file takes precedence over the compacted one.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import polars as pl

from market_te.config.signals import Signal
from market_te.core.time import DAY, HOUR
from market_te.store import layout
from market_te.store.checksum import FileVersion, read_file_version, read_verified_parquet

# The metadata key under which a compacted file lists the starts of its chunks, in ns.
CHUNK_STARTS_KEY = "market_te_chunks"


class ChunkFiles:
    """The files that hold one signal's bins.

    Args:
        directory: The signal's directory of bins.
        signal: The signal's settings.
        skip_unreadable: Given a path, suppresses the error if that file is missing or damaged.
    """

    def __init__(
        self,
        directory: Path,
        signal: Signal,
        skip_unreadable: Callable[[Path], AbstractContextManager[None]],
    ) -> None:
        self.directory = directory
        self._signal = signal
        self._skip_unreadable = skip_unreadable

    def list_days(self) -> list[int]:
        """List the start of each day that has bins, in ns and in ascending order."""
        return layout.list_days(self.directory)

    def list_starts(self, since_ns: int, until_ns: int) -> list[int]:
        """List the chunks' starts from `since_ns` to `until_ns` inclusive, in ascending order."""
        starts = set(self.list_uncompacted_starts(since_ns, until_ns))
        for day_ns in self.list_days():
            if since_ns - DAY < day_ns <= until_ns:
                for path in layout.list_compacted_files(self.directory, day_ns):
                    with self._skip_unreadable(path):
                        starts.update(_read_compacted_starts(path, read_file_version(path)))
        return sorted(start for start in starts if since_ns <= start <= until_ns)

    def list_uncompacted_starts(self, since_ns: int, until_ns: int) -> list[int]:
        """List the starts, from `since_ns` to `until_ns`, of chunks that have their own file."""
        return layout.list_times(self.directory, "parquet", since_ns, until_ns)

    def find_last_start(self, until_ns: int) -> int | None:
        """Find the last start of a chunk at or before `until_ns`, or None."""
        return layout.find_last_time(self.directory, self.list_starts, until_ns)

    def iter_tables(self, since_ns: int, until_ns: int) -> Iterator[pl.DataFrame]:
        """Yield tables of consecutive bins from the chunks that overlap `[since_ns, until_ns)`."""
        start_range = since_ns - self._signal.chunk_ns + 1, until_ns - 1
        uncompacted = set(self.list_uncompacted_starts(*start_range))
        groups = groupby(
            self.list_starts(*start_range), lambda start: (start in uncompacted, start // HOUR)
        )
        for (is_uncompacted, _), starts in groups:
            if is_uncompacted:
                yield from (table for table in map(self.read_chunk, starts) if table is not None)
            else:
                yield from self._iter_compacted_tables(list(starts))

    def read_chunk(self, start_ns: int) -> pl.DataFrame | None:
        """Read the chunk that starts at `start_ns`, or return None if no readable file has it."""
        path = layout.get_chunk_path(self.directory, start_ns)
        with self._skip_unreadable(path):
            return pl.read_parquet(read_verified_parquet(path)[0])
        return next(self._iter_compacted_tables([start_ns]), None)

    def _iter_compacted_tables(self, starts: list[int]) -> Iterator[pl.DataFrame]:
        """Yield the runs of consecutive bins from the first to the last of one hour's `starts`."""
        path = layout.get_compacted_path(self.directory, starts[0])
        with self._skip_unreadable(path):
            table = _read_compacted_table(path, read_file_version(path))
            times = table["time"].to_physical().to_numpy()
            first, last = np.searchsorted(times, [starts[0], starts[-1] + self._signal.chunk_ns])
            is_gap = np.diff(times[first:last]) != self._signal.bin
            boundaries = [first, *(first + 1 + np.flatnonzero(is_gap)), last]
            yield from (table[start:stop] for start, stop in pairwise(boundaries) if stop > start)


@lru_cache(4096)
def _read_compacted_starts(path: Path, version: FileVersion) -> list[int]:
    """Read the starts of a compacted file's chunks. `version` only keys the cache."""
    _, metadata = read_verified_parquet(path)
    return list(json.loads(metadata[CHUNK_STARTS_KEY]))


@lru_cache(4)
def _read_compacted_table(path: Path, version: FileVersion) -> pl.DataFrame:
    """Read a compacted file's bins. `version` only keys the cache."""
    return pl.read_parquet(read_verified_parquet(path)[0])
