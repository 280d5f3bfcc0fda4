"""Compaction of an hour's chunk files."""

from contextlib import suppress

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from market_te.config.signals import Signal
from market_te.core.events import TIME_DTYPE
from market_te.core.time import HOUR, SECOND
from market_te.store import layout
from market_te.store.checksum import write_parquet
from market_te.store.chunks import ChunkFiles
from market_te.store.compaction import compact_hour, list_compactable_hours
from tests.support.market_data import OPEN_NS

SIGNAL = Signal.model_validate({"measure": "orders", "bin": "1s", "window": "10m", "step": "30s"})
HOUR_START_NS = OPEN_NS // HOUR * HOUR


@pytest.fixture
def chunk_files(tmp_path):
    return ChunkFiles(tmp_path, SIGNAL, lambda path: suppress(FileNotFoundError))


def write_chunks(files, indices, tickers="AB"):
    """Write the chunks at `indices` within the hour, with a distinct value in each bin."""
    for index in indices:
        start_ns = HOUR_START_NS + index * SIGNAL.chunk_ns
        times = pl.int_range(start_ns, start_ns + SIGNAL.chunk_ns, SECOND, eager=True)
        counts = (times - HOUR_START_NS) // SECOND
        table = pl.DataFrame({"time": times.cast(TIME_DTYPE), **dict.fromkeys(tickers, counts)})
        write_parquet(layout.get_chunk_path(files.directory, start_ns), table)


def read_hour(files):
    return pl.concat(files.iter_tables(HOUR_START_NS, HOUR_START_NS + HOUR), how="diagonal")


def test_hour_is_compactable_once_finished_with_enough_chunks(chunk_files):
    write_chunks(chunk_files, range(31))
    assert list_compactable_hours(chunk_files, HOUR_START_NS + HOUR) == []
    write_chunks(chunk_files, [31])
    assert list_compactable_hours(chunk_files, HOUR_START_NS + HOUR - 1) == []
    assert list_compactable_hours(chunk_files, HOUR_START_NS + HOUR) == [HOUR_START_NS]


def test_compaction_preserves_bins_and_skips_chunk_with_other_tickers(chunk_files):
    write_chunks(chunk_files, [0, 1, 3])
    write_chunks(chunk_files, [2], tickers="ABC")
    expected = read_hour(chunk_files)
    compact_hour(chunk_files, HOUR_START_NS)
    uncompacted = chunk_files.list_uncompacted_starts(0, layout.UNBOUNDED_NS)
    assert uncompacted == [HOUR_START_NS + 2 * SIGNAL.chunk_ns]
    assert_frame_equal(read_hour(chunk_files), expected)


def test_compaction_retains_compacted_chunks_with_other_tickers(chunk_files):
    write_chunks(chunk_files, [1, 2])
    compact_hour(chunk_files, HOUR_START_NS)
    write_chunks(chunk_files, [0], tickers="ABC")
    expected = read_hour(chunk_files)
    compact_hour(chunk_files, HOUR_START_NS)
    assert_frame_equal(read_hour(chunk_files), expected)
