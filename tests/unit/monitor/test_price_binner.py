"""Completing a bin at the watermark must give the bins that the next event would."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from market_te.core.events import HALT, QUOTE, RECORD_DTYPE, RESUME, STREAMS
from market_te.monitor.detection.price_binner import PriceBinner
from market_te.store.schema import PriceSettings
from tests.support.market_data import OPEN_NS, SECOND

SIGNAL = PriceSettings(bin="1s", basis="quote").to_signal()


def make_quote_records(seconds, rng):
    records = np.zeros(len(seconds), RECORD_DTYPE)
    records["time"] = OPEN_NS + (np.asarray(seconds) * SECOND).astype(np.int64)
    records["ticker"] = rng.integers(2, size=len(records))
    records["event"], records["stream"] = QUOTE, STREAMS.index("quote")
    records["bid"] = 10 + rng.integers(4, size=len(records))
    records["ask"] = records["bid"] + 1
    return records


def create_binner():
    return PriceBinner(SIGNAL, np.zeros(2, bool), 10 * SECOND)


def collect_rows(blocks):
    return [
        [block.bins.first_bin + row, *values]
        for block in blocks
        for row, values in enumerate(block.bins.values)
    ]


def test_bin_is_complete_once_the_watermark_reaches_its_end():
    binner = create_binner()
    assert not list(binner.add_records(make_quote_records([0.5], np.random.default_rng(0))))
    assert not list(binner.advance_watermark(OPEN_NS + SECOND - 1))
    [block] = binner.advance_watermark(OPEN_NS + SECOND)
    assert (block.bins.first_bin, len(block.bins.values)) == (OPEN_NS // SECOND, 1)
    assert not list(binner.advance_watermark(OPEN_NS + 5 * SECOND))


@given(st.integers(0, 10_000))
def test_watermarks_do_not_change_the_bins(seed):
    rng = np.random.default_rng(seed)
    records = make_quote_records(rng.choice([0, 0.25, 1, 3, 12], 30).cumsum(), rng)
    records["event"] = rng.choice([QUOTE, HALT, RESUME], len(records), p=[0.8, 0.1, 0.1])
    batch, streaming, blocks = create_binner(), create_binner(), []
    expected = collect_rows([*batch.add_records(records), *batch.flush()])
    for index, time_ns in enumerate(records["time"].tolist()):
        blocks += streaming.advance_watermark(time_ns)
        blocks += streaming.add_records(records[index : index + 1])
    np.testing.assert_array_equal(collect_rows([*blocks, *streaming.flush()]), expected)
