"""Known events in recorded markets. Each test reads only the hours that it needs."""

from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from market_te import bin_events, describe_shock, detect_shocks, read_events

STERLING_PAIRS = ["EURGBP", "GBPAUD", "GBPCAD", "GBPNZD"]


@pytest.fixture
def read_quotes(recorded_data_directory):
    """A function that reads the quotes of a file from an hour before a time to minutes after it."""

    def read_span(name, time, minutes_after=2):
        if not (path := recorded_data_directory / name).exists():
            pytest.skip(f"no recorded {name}")
        span = (time - timedelta(hours=1), time + timedelta(minutes=minutes_after))
        quotes = pl.scan_parquet(path).filter(pl.col("time").is_between(*span))
        return quotes.select("time", "ticker", "bid", "ask").collect()

    return read_span


def select_shock(shocks, time, seconds):
    """Return the rows of the one shock that was first detected within `seconds` after `time`."""
    first_detection = pl.col("detected_at").min().over("shock_id")
    rows = shocks.filter(first_detection.is_between(time, time + timedelta(seconds=seconds)))
    assert rows["shock_id"].n_unique() == 1
    return rows


@pytest.mark.parametrize("bin_length", ["1s", "100ms"])
def test_sterling_crash(read_quotes, bin_length):
    onset = datetime(2016, 10, 6, 23, 7, 3, tzinfo=UTC)
    shocks = detect_shocks(read_quotes("fx/2016-10-06.parquet", onset), bin=bin_length)
    rows = select_shock(shocks, onset, seconds=2)
    first_rows = rows.filter(pl.col("detected_at") == pl.col("detected_at").min())
    assert sorted(first_rows["ticker"]) == STERLING_PAIRS
    assert describe_shock(rows).startswith("23:07:03 EURGBP, GBPAUD, GBPCAD and GBPNZD moved first")
    assert len(rows) >= 20
    assert shocks.filter(kind="extension")["move_bps"].abs().max() > 300


def test_federal_reserve_statement_moves_most_pairs(read_quotes):
    time = datetime(2018, 3, 21, 18, tzinfo=UTC)
    shocks = detect_shocks(read_quotes("fx/2018-03-21.parquet", time))
    assert len(select_shock(shocks, time, seconds=15)) >= 18


@pytest.mark.parametrize("day", [date(2016, 10, 6), date(2018, 3, 21)])
def test_rollover_is_no_shock(read_quotes, day):
    time = datetime(day.year, day.month, day.day, 21, tzinfo=UTC)
    quotes = read_quotes(f"fx/{day}.parquet", time, minutes_after=30)
    for values in (quotes, bin_events(quotes, "mid")):
        shocks = detect_shocks(values)
        assert shocks.filter(pl.col("onset") > time - timedelta(minutes=5)).is_empty()


@pytest.mark.parametrize(
    ("hour", "minute", "seconds", "tickers"),
    [
        (14, 30, 2, {"APC", "BHI", "COP", "CVX", "ESV", "SLB", "TSO", "VLO", "XOM"}),
        (15, 27, 10, {"TGT"}),
        (17, 11, 50, {"BRCM", "TXN", "XLNX"}),
    ],
    ids=["energy", "one stock", "sell-off"],
)
def test_stock_day(read_quotes, hour, minute, seconds, tickers):
    time = datetime(2007, 6, 20, hour, minute, tzinfo=UTC)
    shocks = detect_shocks(read_quotes("taq/quotes.parquet", time))
    assert tickers <= set(select_shock(shocks, time, seconds)["ticker"])
    assert shocks["shock_id"].n_unique() <= 3


def test_daily_closes(recorded_data_directory):
    shocks = detect_shocks(read_events(recorded_data_directory / "daily/closes.csv"))
    ticker_counts = dict(shocks.group_by(pl.col("onset").dt.date()).len().rows())
    assert ticker_counts[date(2020, 3, 9)] == 9
    assert ticker_counts[date(2014, 6, 9)] == 1  # a split, for which the prices are not adjusted
    assert shocks["shock_id"].n_unique() <= 20
