"""Parquet files with a CRC-32. Parquet alone may decode a corrupted byte into a wrong value."""

import io
import zlib
from pathlib import Path

import polars as pl

from market_te.core.atomic_io import write_atomically

_CHECKSUM_KEY = "market_te_seal"
# As long as a checksum, so that replacing it moves no offset in the file.
_PLACEHOLDER = "crc32:--------"

type FileVersion = tuple[int, int]


class DamagedFileError(ValueError):
    """A file's contents differ from what was written."""


def write_parquet(path: Path, table: pl.DataFrame, metadata: dict[str, str] | None = None) -> None:
    """Write `table` to `path` atomically, with a checksum added to its key-value `metadata`."""
    # Serialize in memory, so that a full disk raises Python's OSError and not a polars error.
    buffer = io.BytesIO()
    table.write_parquet(buffer, metadata=(metadata or {}) | {_CHECKSUM_KEY: _PLACEHOLDER})
    prefix, _, suffix = buffer.getvalue().rpartition(_PLACEHOLDER.encode())
    with write_atomically(path) as file:
        file.writelines([prefix, _compute_checksum(prefix, suffix), suffix])


def read_verified_parquet(path: Path) -> tuple[bytes, dict[str, str]]:
    """Return the bytes and the key-value metadata of the Parquet file at `path`.

    A file that has no checksum is verified by decoding all of it.

    Raises:
        DamagedFileError: The checksum does not match, or the file cannot be decoded.
    """
    content = path.read_bytes()
    try:
        metadata = pl.read_parquet_metadata(io.BytesIO(content))
        if _CHECKSUM_KEY not in metadata:
            pl.read_parquet(content)
            return content, metadata
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DamagedFileError(path) from error
    prefix, checksum, suffix = content.rpartition(metadata[_CHECKSUM_KEY].encode())
    if checksum != _compute_checksum(prefix, suffix):
        raise DamagedFileError(path)
    return content, metadata


def read_file_version(path: Path) -> FileVersion:
    """Return a cache key that changes whenever the file at `path` does."""
    stat = path.stat()
    return stat.st_ctime_ns, stat.st_size


def _compute_checksum(prefix: bytes, suffix: bytes) -> bytes:
    """Compute the CRC-32 of the bytes on both sides of the checksum itself."""
    return b"crc32:%08x" % zlib.crc32(suffix, zlib.crc32(prefix))
