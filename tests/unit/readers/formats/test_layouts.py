"""Vendors' table layouts. The data is synthetic."""

import pytest

from market_te import InputError, bin_events
from tests.support.input_files import make_csv, read_content, read_contents, select_rows
from tests.support.market_data import OPEN_NS, SECOND


def test_tardis_uses_exchange_timestamp_and_separates_venues(tmp_path):
    table = read_contents(
        tmp_path,
        "exchange,symbol,timestamp,local_timestamp,ask_amount,ask_price,bid_price,bid_amount\n"
        "bybit,BTCUSDT,1704205800002000,1704205800900000,1,101,100,1\n"
        "okex,BTCUSDT,1704205800001000,1704205800950000,,,99,1\n",
        "exchange,symbol,timestamp,local_timestamp,id,side,price,amount\n"
        "bybit,ETHUSDT,1704205800003000,1704205800990000,a1,buy,5,1\n",
    )
    assert select_rows(table, "ticker", "event", "bid", "ask", "id") == [
        (1, "BTCUSDT@okex", "quote", 99, None, None),
        (2, "BTCUSDT@bybit", "quote", 100, 101, None),
        (3, "ETHUSDT", "trade", None, None, "a1"),
    ]


def test_tardis_book_updates_and_liquidations_are_rejected(tmp_path):
    header = "timestamp,exchange,symbol,local_timestamp"
    updates = make_csv(f"{header},is_snapshot,side,price,amount", "x,A,1,false,bid,9,0")
    with pytest.raises(InputError, match="any depth of the book"):
        read_content(tmp_path, updates, columns={"event": "trade"})
    fills = make_csv(f"{header},id,side,price,amount", "x,A,1,,buy,9,1")
    for name in ("x_liquidations_2024-01-02_A.csv", "renamed.csv"):
        with pytest.raises(InputError, match="liquidations"):
            read_content(tmp_path, fills, name)
    assert len(read_content(tmp_path, fills, "x_trades_2024-01-02_A.csv")) == 40


def test_polygon_rows_are_sorted_and_trade_ids_are_ignored(tmp_path):
    quotes = "ticker,ask_price,bid_price,conditions,participant_timestamp,sip_timestamp\n"
    quotes += (
        f'A,10.1,0,"1,81",5,{OPEN_NS + 7}\nA,9,8,,5,{OPEN_NS - 1}\nB,20.1,20,,5,{OPEN_NS + 2}\n'
    )
    assert read_contents(tmp_path, quotes).select("ticker", "bid", "ask").rows() == [
        ("B", 20, 20.1),
        ("A", None, 10.1),
    ]
    trades = "ticker,exchange,id,price,sip_timestamp\n" + "".join(
        f"A,{exchange},1,10,{OPEN_NS}\n" for exchange in (4, 8)
    )
    assert bin_events(read_contents(tmp_path, trades))["A"].to_list() == [2]


@pytest.mark.parametrize("day", ["20240102", "2024-01-02"])
def test_taq_uses_new_york_time_and_ticker_suffixes(tmp_path, day):
    header = "DATE,TIME_M,SYM_ROOT,SYM_SUFFIX,BEST_BID,BEST_ASK\n"
    table = read_contents(
        tmp_path, f"{header}{day},9:30:00.001000000,BRK,B,360,360.1\n{day},10:30:00.5,NA,,5,5.1\n"
    )
    assert select_rows(table, "ticker", "bid") == [(1, "BRK.B", 360), (3_600_500, "NA", 5)]
    with pytest.raises(InputError, match="bounce between venues"):
        read_contents(tmp_path, f"DATE,TIME_M,EX,SYM_ROOT,BID,ASK\n{day},9:30:00,N,A,1,2\n")


def test_irregular_and_cancelled_trades_are_dropped(tmp_path, caplog):
    """The odd lot counts as a trade, and the others are dropped."""
    codes = {"Polygon": ("", "14,41", "2,41", "37", ""), "TAQ": ("@", "F", "4 B", "@  I", "")}
    prices, corrections = (10, 11, 50, 12, 70), (0, 1, 0, 0, 8)
    headers = "ticker,sip_timestamp", "SYM_ROOT,DATE,TIME_M"
    starts = (
        [f"A,{OPEN_NS + index * SECOND}" for index in range(5)],
        [f"A,20240102,9:30:0{index}" for index in range(5)],
    )
    names = "conditions,correction", "TR_SCOND,TR_CORR"
    for header, start, column_names, code in zip(
        headers, starts, names, codes.values(), strict=True
    ):
        lines = map('{},{},"{}",{}'.format, start, prices, code, corrections, strict=True)
        table = read_contents(tmp_path, "\n".join([f"{header},price,{column_names}", *lines]))
        assert select_rows(table, "price") == [(0, 10), (1000, 11), (3000, None)]
    assert "Dropped 2 irregular or cancelled trades" in caplog.text
