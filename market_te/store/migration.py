"""Everything that concerns older store formats: reading them as they are, and upgrading them.

- Format 1 lacks the edge columns from `standard_error` on, and its records lack `rows`.
- In formats 1 and 2, a window's file lists no tickers, because all windows had the manifest's.
  Their files have no checksum either, so `read_verified_parquet` decodes them to verify them.
"""

import logging
from contextlib import suppress
from pathlib import Path

import polars as pl

from market_te.store.checksum import DamagedFileError, read_verified_parquet, write_parquet
from market_te.store.schema import (
    EDGE_SCHEMA,
    FORMAT_VERSION,
    METADATA_KEY,
    Manifest,
    WindowRecord,
)

_log = logging.getLogger(__name__)
_FIRST_FORMAT_WITH_DIRECT_EDGES = 2
_FIRST_FORMAT_WITH_WINDOW_TICKERS = 3


def scan_edge_files(files: list[Path] | bytes) -> pl.LazyFrame:
    """Scan windows of any format as `EDGE_SCHEMA`, with nulls in the columns that they lack.

    Args:
        files: The paths of the windows' files, or the contents of one.
    """
    return pl.scan_parquet(files, glob=False, schema=EDGE_SCHEMA, missing_columns="insert")


def get_legacy_tickers(manifest: Manifest) -> list[str]:
    """Return the tickers of a window that lists none, from an upgraded or an older `manifest`."""
    return manifest.first_tickers or manifest.tickers


def upgrade_record(record: WindowRecord, manifest: Manifest) -> WindowRecord:
    """Return `record`, with `rows` derived from the window length in `manifest` if it has none."""
    if record.rows:
        return record
    row_count = round(record.share * manifest.signals[record.signal].window_bins)
    return record.model_copy(update={"rows": row_count})


def upgrade_store(root: Path, manifest: Manifest) -> Manifest:
    """Upgrade the files of the store at `root`, and return the upgrade of its `manifest`.

    The caller must hold the store's lock, and write the returned manifest.
    """
    if manifest.format < _FIRST_FORMAT_WITH_DIRECT_EDGES:
        _add_missing_columns(root)
    is_legacy = manifest.format < _FIRST_FORMAT_WITH_WINDOW_TICKERS
    first_tickers = manifest.tickers if is_legacy else manifest.first_tickers
    return manifest.model_copy(update={"format": FORMAT_VERSION, "first_tickers": first_tickers})


def _add_missing_columns(root: Path) -> None:
    """Add the newer columns to each window's file, as nulls, so that one query reads all files.

    Each file is replaced atomically. Readers accept both schemas, so they may run concurrently, and
    the next writer completes an interrupted upgrade.
    """
    paths = sorted(root.glob("windows/*/????-??-??/*Z.parquet"))
    _log.info("Upgrading the %d windows of %s to format %d.", len(paths), root, FORMAT_VERSION)
    for path in paths:
        # A damaged file is left unchanged, for readers to report.
        with suppress(DamagedFileError, KeyError):
            content, metadata = read_verified_parquet(path)
            if pl.scan_parquet(content).collect_schema() != EDGE_SCHEMA:
                record_metadata = {METADATA_KEY: metadata[METADATA_KEY]}
                write_parquet(path, scan_edge_files(content).collect(), record_metadata)
