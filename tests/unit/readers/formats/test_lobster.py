"""LOBSTER's message and order book files."""

import pytest

from market_te import InputError, bin_events, read_events

MESSAGES = ["34200.099999999,1,5,9,1000000,1", "34201.1,4,5,9,1000000,1", "34201.2,1,6,9,990000,1"]
MESSAGES += ["34202.05,7,0,0,-1,-1", "34202.5,7,0,0,0,-1", "34203,7,0,0,1,-1"]


BOOK = ["1001000,9,1000000,9", "1001000,9,-9999999999,0", *["1001000,9,990000,9"] * 4]


def write_lobster_files(directory, messages, book=None, level=1):
    for part, rows in (("message", messages), ("orderbook", book)):
        if rows:
            (directory / f"BRK_B_2012-06-21_34200000_34204000_{part}_{level}.csv").write_text(
                "\n".join(rows)
            )


def test_messages_and_book_give_orders_quotes_and_halts(tmp_path):
    write_lobster_files(tmp_path, ["Time,Type,OrderId,Size,Price,Direction", *MESSAGES], BOOK)
    table = read_events(tmp_path)
    counts = bin_events(table, "orders")["BRK_B"].to_list()
    assert counts == [1, *[0] * 11, 1, *[0] * 7, *[None] * 10, *[0] * 10]
    assert bin_events(table, "mid")["BRK_B"].to_list() == [None, -0.5, None, None]


@pytest.mark.parametrize(
    ("messages", "book", "message"),
    [
        (MESSAGES, BOOK[:-1], "more rows than"),
        (MESSAGES[:-1], BOOK, "fewer rows than"),
        (None, BOOK, "has no times without"),
        (
            ["n/a,1,5,9,1000000,1", *MESSAGES],
            None,
            "row 1, column 'time': 'n/a' is not a number of seconds",
        ),
    ],
)
def test_mismatched_or_invalid_files_are_rejected(tmp_path, messages, book, message):
    write_lobster_files(tmp_path, messages, book)
    with pytest.raises(InputError, match=message):
        read_events(tmp_path)


def test_two_levels_of_one_day_are_rejected_as_overlap(tmp_path):
    for level in (1, 5):
        write_lobster_files(tmp_path, MESSAGES, level=level)
    with pytest.raises(InputError, match="cover the same ticker and time"):
        read_events(tmp_path)
