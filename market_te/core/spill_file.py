"""An anonymous temporary file for data that must not be held in memory."""

import os
import tempfile
from contextlib import suppress


class SpillFile:
    """An append-only temporary file. It has no name, so even a killed process leaves nothing."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="market-te-")  # noqa: SIM115

    @property
    def size_bytes(self) -> int:
        """The current size of the file."""
        return self._file.seek(0, os.SEEK_END)

    def append(self, data: bytes | memoryview) -> int:
        """Append `data` and return the byte offset at which it starts."""
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Free disk space there, or set TMPDIR."
            ) from error
        return offset

    def read_into(self, buffer: bytearray | memoryview, offset: int) -> None:
        """Fill `buffer` with the bytes that start at `offset`."""
        self._file.seek(offset)
        self._file.readinto(buffer)

    def clear(self) -> None:
        """Discard the contents."""
        self._file.truncate(0)

    def close(self) -> None:
        """Close and delete the file."""
        with suppress(OSError):  # a failed flush is harmless, since the contents are discarded
            self._file.close()
