"""Resolution of a signal's basis from the available events."""

import polars as pl
import pytest

from market_te import InputError, bin_events
from tests.support.market_data import make_events
from tests.support.preprocessing import make_quote, make_ticker_table, make_trade


def test_basis_is_the_preferred_one_that_all_tickers_have():
    table = make_events(
        (0, "A", "order"),
        (0, "A", "quote", 9.0, 9.1),
        *((0, ticker, "trade", None, None, 10.0) for ticker in "ABB"),
        *((1, ticker, "trade", None, None, 10.5) for ticker in "AB"),
    )
    assert bin_events(table, "orders").row(0)[1:] == (1, 2)
    assert bin_events(table, "mid").row(1)[1:] == (0.5, 0.5)


def test_signal_without_required_events_is_rejected():
    with pytest.raises(InputError, match="needs quotes or trades; the data has only orders"):
        bin_events(make_events((0, "A", "order")), "mid")


@pytest.mark.parametrize(("measure", "column"), [("flow", "size"), ("imbalance", "bid_size")])
def test_missing_size_error_names_the_column(measure, column):
    table = make_ticker_table(make_quote(0.1, 100, 102), make_trade(0.2, 102, 5))
    with pytest.raises(InputError, match=column):
        bin_events(table.select(pl.exclude("^.*size$")), measure)
