"""Atomic file writes: a reader sees the old file or the complete new one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yield a hidden temporary file, and rename it to `path` if the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.
        durable: Call `fsync` before the rename, so that the write also survives a power failure.
    """
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(f"Cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()
