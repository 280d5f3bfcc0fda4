"""Atomic replacement of a file."""

import pytest

from market_te.core.atomic_io import write_atomically


def test_failed_write_preserves_old_file_and_removes_temporary_file(tmp_path):
    def write_file(content, fail):
        with write_atomically(tmp_path / "file") as file:
            file.write(content)
            if fail:
                raise OSError("disk full")

    write_file(b"old", fail=False)
    with pytest.raises(OSError, match=r"Cannot write .*file: disk full"):
        write_file(b"new", fail=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
