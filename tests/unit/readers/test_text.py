"""Delimited text: encodings, separators, titles and size limits."""

import gzip

import pytest
from polars.testing import assert_frame_equal

from market_te import InputError, read_events
from tests.support.input_files import CLEAN_CSV, FIRST_TIME_NS, OPEN_MS, make_csv, read_content


def test_csv_preserves_nanoseconds_and_literal_like_tickers(tmp_path):
    table = read_content(tmp_path, CLEAN_CSV)
    assert table["time"].to_physical()[0] == FIRST_TIME_NS
    assert table["ticker"].to_list() == ["NA", "0700", "TRUE"]
    assert table["bid"].to_list() == [1000.25, None, 10.5]


CSV_VARIANTS = {
    "Windows": lambda content: "\ufeff" + content.replace("\n", "\r\n"),
    "old Mac": lambda content: content.replace("\n", "\r"),
    "tabs": lambda content: content.replace(",", "\t"),
    "decimal commas": lambda content: content.replace(",", ";").replace(".", ","),
    "capitals": str.upper,
    "a title": lambda content: "Export, 2 January\n\n" + content,
    "a dated title": lambda content: "Export,2024-01-02\nFrom,2024-01-02 14:30\n" + content,
    "empty rows": lambda content: content.replace("\n", "\n\n  \n,,,,\n"),
    "spaces": lambda content: content.replace(",", " , "),
    "quotes": lambda content: '"' + content.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "thousands": lambda content: content.replace("1000.25", '"1,000.25"'),
    "another zone": lambda content: content.replace("T14:30", " 20:00").replace("Z", "+05:30"),
    "no zone": lambda content: content.replace("Z", "").replace("-", "/"),
    "other names": lambda content: content.replace("time,ticker", "Timestamp,Symbol"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_reads_like_clean_file(tmp_path, variant):
    assert_frame_equal(
        read_content(tmp_path, CSV_VARIANTS[variant](CLEAN_CSV)), read_content(tmp_path, CLEAN_CSV)
    )


@pytest.mark.parametrize(
    ("tail", "limit"),
    [("9" * 3_000_000, "line of over 1 MiB"), ("\n" * 3_000_000, "2 million empty rows")],
    ids=["line", "rows"],
)
def test_text_over_size_limit_is_rejected(tmp_path, tail, limit):
    content = make_csv("time,ticker", "A") + "\n" + f"{OPEN_MS},A\n" * 40 + tail
    (tmp_path / "x.csv.gz").write_bytes(gzip.compress(content.encode(), 1))
    with pytest.raises(InputError, match=limit):
        read_events(tmp_path)
