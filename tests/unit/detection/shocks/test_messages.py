"""The wording of a shock's message."""

import polars as pl
import pytest

from market_te import InputError, describe_shock
from market_te.detection.shocks.schema import SHOCK_SCHEMA, ShockRow
from tests.support.market_data import OPEN_NS, SECOND


def make_row(ticker, delay=0, **fields):
    onset = OPEN_NS + round(delay * SECOND)
    row = ShockRow(1, "jump", onset + SECOND, ticker, onset, delay == 0, delay, 1, None, 20, None)
    return row._replace(**fields)


def make_table(*rows):
    return pl.DataFrame(rows, SHOCK_SCHEMA, orient="row")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([make_row("A", move_bps=-4.26)], "A moved (-4.3 bp)"),
        (
            [make_row("B", move_bps=-1250), make_row("A", move_bps=30)],
            "A and B moved together (B -1,250 bp)",
        ),
        ([make_row(name) for name in "ABCDEFG"], "A, B, C, D, E and 2 others moved together"),
        (
            [make_row("B"), make_row("A"), *(make_row(name, 50) for name in "CDEF")],
            "A and B moved first; 4 more followed within a minute",
        ),
        (
            [make_row("A"), make_row("C", 0.3), make_row("B", 6.5, was_quoted=False)],
            "A moved first; C and B followed within 7 seconds (B had no quote until then)",
        ),
        (
            [make_row("A"), *(make_row(name, 3600, was_quoted=False) for name in "BCDE")],
            "A moved first; 4 more followed within an hour (4 of them had no quote until then)",
        ),
        (
            [make_row("A", kind="gap", is_origin=False, move_bps=300)],
            "A resumed after a gap (+300 bp)",
        ),
        ([make_row("A", kind="extension", move_bps=-356)], "A went on moving (-356 bp so far)"),
    ],
)
def test_message(rows, expected):
    assert describe_shock(make_table(*rows)) == f"14:30:00 {expected}"


def test_time_is_local_and_a_date_is_not_shifted():
    assert describe_shock(make_table(make_row("A")), "America/New_York") == "09:30:00 A moved"
    daily = make_row("A", onset=0, detected_at=86_400 * SECOND)
    assert describe_shock(make_table(daily), "America/New_York") == "1970-01-01 A moved"


def test_rows_of_several_shocks_are_rejected():
    with pytest.raises(InputError, match="one shock, not 2"):
        describe_shock(make_table(make_row("A"), make_row("B", shock_id=2)))
