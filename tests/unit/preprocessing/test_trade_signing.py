"""Lee–Ready trade classification."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from market_te.core.event_counters import EventCounters
from market_te.core.events import to_records
from market_te.preprocessing.trade_signing import TradeSigner
from market_te.readers.formats.event_conversion import convert_frame_to_events
from tests.support.preprocessing import make_quote, make_ticker_table, make_trade


@given(
    st.lists(st.tuples(st.integers(0, 1), st.booleans(), st.integers(99, 102)), min_size=1),
    st.integers(0, 20),
)
def test_signs_match_naive_reference_for_any_batching(steps, split_index):
    rows, expected, second, mids, last_price, tick = [], [], 0, {}, None, 0
    for elapsed_seconds, is_quote, price in steps:
        second += elapsed_seconds
        if is_quote:
            rows.append(make_quote(second, price - 1, price + 1))
            mids[second] = price
            continue
        rows.append(make_trade(second, price, 2))
        earlier_mids = [mid for quote_second, mid in mids.items() if quote_second < second]
        tick, last_price = (np.sign(price - last_price) or tick) if last_price else 0, price
        quote_sign = np.sign(price - earlier_mids[-1]) if earlier_mids else 0
        expected.append(2 * (quote_sign or tick))
    records = to_records(convert_frame_to_events(make_ticker_table(*rows)), ["A"])
    signer = TradeSigner(EventCounters())
    batches = (records[:split_index], records[split_index:])
    signed = np.concatenate([signer.sign_trades(batch) for batch in batches])
    trades = signed[~np.isnan(signed["price"])]
    assert (trades["ask_size"] - trades["bid_size"]).tolist() == expected
