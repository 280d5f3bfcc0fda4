"""The values of order flow, book imbalance and volatility."""

from market_te import bin_events
from market_te.config.measures import MEASURES
from market_te.preprocessing.aggregators import AGGREGATORS
from tests.support.preprocessing import make_quote, make_ticker_table, make_trade


def test_every_declared_measure_has_an_aggregator():
    assert AGGREGATORS.keys() == MEASURES.keys()


def test_flow_imbalance_and_volatility_match_worked_example(caplog):
    events = make_ticker_table(
        make_quote(0.1, 100, 102, 300, 100),
        make_trade(0.2, 102, 5),  # above the mid
        make_trade(1.1, 101, 7),  # at the mid, after a downtick
        make_trade(1.2, 102, 1, "sell"),
        make_quote(2.1, 99, 101, 100, 400),
        make_quote(3.1, 99, 101, 100, 100),
    )
    assert bin_events(events, "flow")["A"].to_list()[:2] == [5, -8]
    for rule in ("their reported side", "the quote rule", "the tick rule"):
        assert f"1 signed by {rule}" in caplog.text
    assert bin_events(events, "imbalance")["A"].to_list() == [0.5, 0.5, -0.6, 0]
    assert bin_events(events, "volatility")["A"].to_list() == [None, 0, 1, 0]
