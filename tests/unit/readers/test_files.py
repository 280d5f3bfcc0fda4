"""Discovery of files, trading hours, and batches of small files."""

import gzip

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from market_te import read_events
from market_te.readers import files
from tests.support.input_files import CLEAN_CSV, OPEN_MS, read_content


def test_gzip_parquet_directory_and_glob_give_equal_events(tmp_path):
    expected = read_content(tmp_path, CLEAN_CSV)
    assert_frame_equal(
        read_content(tmp_path, gzip.compress(CLEAN_CSV.encode()), "e.CSV.GZ"), expected
    )
    directory = tmp_path / "day [1]"
    directory.mkdir()
    expected[1:].write_parquet(directory / "a.parquet")
    expected[:1].write_parquet(directory / "b.parquet")
    (directory / "notes.md").write_text("not data")
    for paths in (directory, f"{tmp_path}/**/*.parquet", [directory, directory / "a.parquet"]):
        assert_frame_equal(read_events(paths), expected)


def test_calendar_sets_timezone_and_filters_half_days(tmp_path):
    times = ["2024-03-08 09:29:59", "2024-03-08 09:30:00", "2024-03-11 09:30:00"]
    times += ["2024-07-03 12:59:59", "2024-07-03 13:00:00", "2024-07-04 10:00:00"]
    content = "time,ticker\n" + "".join(f"{time},A\n" for time in times)
    assert len(read_content(tmp_path, content)) == 6
    in_session = read_content(tmp_path, content, calendar="XNYS")["time"].dt.strftime("%m-%d %H:%M")
    assert in_session.to_list() == ["03-08 14:30", "03-11 13:30", "07-03 16:59"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_batched_files_read_like_separate_files(tmp_path, monkeypatch, suffix):
    for number in range(30):
        times = OPEN_MS + 1000 * (number // 3) + np.arange(1 + number % 4)
        frame = pl.DataFrame({"time": times, "price": number + 1.5})
        getattr(frame, f"write_{suffix}")(tmp_path / f"T{number % 3}X_2024-01-{number:02}.{suffix}")
    data_files = files.find_files(tmp_path, {})
    assert list(map(len, files._group_small_files(data_files))) == [30]
    batched = read_events(tmp_path)
    monkeypatch.setattr(files, "_SMALL_FILE_BYTES", 0)
    assert_frame_equal(batched, read_events(tmp_path))
