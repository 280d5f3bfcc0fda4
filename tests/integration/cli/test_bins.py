"""`market-te bins`."""

import io

import polars as pl
from polars.testing import assert_frame_equal

from market_te import bin_events, read_events
from tests.support.commands import run_cli
from tests.support.market_data import make_events


def test_stdout_and_file_output_equal_bin_events(events_file, tmp_path):
    expected = bin_events(read_events(events_file), "mid")
    stdout = run_cli("bins", events_file, "--signal", "mid").stdout
    assert_frame_equal(pl.read_csv(io.StringIO(stdout), schema=expected.schema), expected)
    run_cli("bins", events_file, "--signal", "mid", "--out", tmp_path / "bins.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "bins.parquet"), expected)


def test_csv_header_escapes_ticker_that_looks_like_formula(tmp_path):
    make_events((0, "=1+1", "order"), (0, "ES=F", "order")).write_csv(tmp_path / "e.csv")
    stdout = run_cli("bins", tmp_path / "e.csv", "--signal", "orders").stdout
    assert stdout.splitlines()[0] == "time,'=1+1,ES=F"


def test_listed_tickers_override_default_ticker_limit(tmp_path):
    tickers = [f"T{index}" for index in range(1100)]
    rows = [(index / 999, ticker, "order") for index, ticker in enumerate(tickers)]
    make_events(*rows).write_parquet(tmp_path / "e.parquet")
    (tmp_path / "c.toml").write_text(f"[data]\ntickers = {tickers}")
    for flags, column_count in (((), 1 + 64), (("--config", "c.toml"), 1 + 1100)):
        result = run_cli("bins", "e.parquet", "--signal", "orders", *flags, cwd=tmp_path)
        assert pl.read_csv(io.StringIO(result.stdout)).width == column_count
