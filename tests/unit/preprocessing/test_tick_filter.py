"""Rejection of crossed quotes, placeholder prices and duplicates."""

import pytest

from market_te import bin_events
from tests.support.market_data import make_events
from tests.support.preprocessing import bin_in_batches


def test_crossed_quotes_and_placeholders_are_counted_and_rejected():
    sides = [*[(100.0, 100.1)] * 5, (110.3, 100.2), (0.0, 100.1), (100.0, 199999.99), (0.01, 100.1)]
    sides += [(None, 199999.99), (110.2, None), (100.2, 100.3)]
    table = make_events(*((second, "A", "quote", *prices) for second, prices in enumerate(sides)))
    bins, counters = bin_in_batches(table, "mid")
    assert bins["A"].to_list() == [None, *[0] * 10, 0.2]
    assert counters == {
        "accepted": 7,
        "crossed": 1,
        "placeholder": 3,
        "wide": 1,
        "mids of a crossed or wide book": 1,
    }


def test_extreme_valid_prices_are_not_placeholders():
    table = make_events(
        (0, "BRK.A", "quote", 612000.0, 612100.0),
        (0, "PEPE", "quote", 1.01e-9, 1.02e-9),
        (1, "BRK.A", "quote", 612050.0, 612150.0),
        (1, "PEPE", "quote", 1.02e-9, 1.03e-9),
    )
    assert bin_events(table, "mid").row(1)[1:] == pytest.approx((50, 1e-11), rel=1e-6, abs=0)


@pytest.mark.parametrize("split_indices", [(), (4,)])
def test_duplicate_requires_same_ticker_and_id(split_indices):
    orders = [("A", None), ("A", None), ("A", "7"), ("B", "7"), ("A", "7")]
    table = make_events(
        *((0, ticker, "order", None, None, None, order_id) for ticker, order_id in orders)
    )
    bins, counters = bin_in_batches(table, "orders", split_indices)
    assert bins.row(0)[1:] == (3, 1)
    assert counters["duplicate"] == 1
