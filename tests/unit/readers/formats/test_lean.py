"""QuantConnect Lean's tick and second files."""

from datetime import UTC, datetime

import pytest
from polars.testing import assert_frame_equal

from market_te import InputError, bin_events, read_events
from tests.support.market_data import write_lean_archive


@pytest.fixture
def lean_directory(tmp_path):
    """IBM's mid rises by 5 cents during 09:30:01, in ticks and in bars."""
    ticks = [(34199000, 900000, 0, 0), (34200100, 1000000, 0, 0), (34200100, 0, 1002000, 0)]
    ticks += [(34201900, 1001000, 0, 0), (34201950, 0, 1500000, 1), (57600000, 1, 0, 0)]
    bars = [(34200000, 1000000, 1002000), (34201000, 1001000, 1002000)]
    rows = [
        f"{time_ms},{bid},100,{ask},100,Q,1,{suspicious}" for time_ms, bid, ask, suspicious in ticks
    ]
    write_lean_archive(tmp_path, "tick", "ibm", "20131007_quote", rows)
    rows = [f"{time_ms},1,1,1,{bid},100,1,1,1,{ask},100" for time_ms, bid, ask in bars]
    write_lean_archive(tmp_path, "second", "ibm", "20131007_quote", rows)
    write_lean_archive(tmp_path, "minute", "ibm", "20131007_quote", rows)
    return tmp_path


def test_ticks_and_bars_give_equal_bins(lean_directory):
    ticks, bars = (
        bin_events(read_events(lean_directory / "equity/usa" / kind), "mid")
        for kind in ("tick", "second")
    )
    assert_frame_equal(ticks, bars)
    assert bars.rows()[1] == (datetime(2013, 10, 7, 13, 30, 1, tzinfo=UTC), 0.05)
    assert len(bars) == 2


def test_ticks_supersede_bars_and_bars_give_no_counts(lean_directory):
    for paths in (lean_directory, f"{lean_directory}/equity/usa/*/*/2013*.zip"):
        assert set(read_events(paths)["stream"]) == {"quote"}
    with pytest.raises(InputError, match="Bars give no counts"):
        bin_events(read_events(lean_directory / "equity/usa/second"), "orders")


def test_day_without_file_is_null(tmp_path):
    for ticker, day in (("aig", 7), ("aig", 8), ("aig", 9), ("ibm", 8)):
        write_lean_archive(
            tmp_path, "tick", ticker, f"2013100{day}_trade", ["34200000,100000,5,Q,1,0"]
        )
    assert bin_events(read_events(tmp_path)).drop("time").rows() == [(1, None), (1, 1), (1, None)]


def test_condition_flags_mark_halts_and_irregular_trades(tmp_path):
    conditions = ("1", "20", "400", "2000", "1")
    ticks = [
        f"{34200000 + 1000 * index},1000000,1,1002000,1,Q,{flags},0"
        for index, flags in enumerate(conditions)
    ]
    write_lean_archive(tmp_path, "tick", "ibm", "20131007_quote", ticks)
    counts = bin_events(read_events(tmp_path), bin="1s")["IBM"]
    assert counts.to_list() == [1, None, None, 0, 1]
    trades = [f"34200000,1000000,5,Q,{flags},0" for flags in ("20000020", "20100000", "80000001")]
    path = write_lean_archive(tmp_path, "tick", "ibm", "20131007_trade", trades)
    assert read_events(path).filter(event="trade")["price"].to_list() == [100, None]
