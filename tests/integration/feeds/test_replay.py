"""A monitor whose feed can replay the events of an outage."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from market_te import bin_events
from tests.support.live_monitor import generate_order_lines
from tests.support.market_data import OPEN_NS, SECOND


@pytest.mark.parametrize("restart", [False, True])
def test_replay_fills_outage_without_duplicate_events(live_monitor, restart):
    def replay_outage():
        live_monitor.advance_clock(200)
        assert not live_monitor.get_health().healthy
        lines = generate_order_lines(OPEN_NS, (live_monitor.now - OPEN_NS) // SECOND)
        start_ns = live_monitor.connection.replay_start_ns
        live_monitor.send_messages(
            *(line for line in lines if json.loads(line)["time"] >= start_ns)
        )
        live_monitor.stream_orders(30)
        assert live_monitor.get_health().healthy

    with live_monitor.start_monitor(supports_replay=True):
        live_monitor.stream_orders(100)
        if not restart:
            live_monitor.disconnect_feed()
            replay_outage()
    if restart:
        with live_monitor.start_monitor(supports_replay=True):
            replay_outage()
    events = pl.DataFrame(map(json.loads, generate_order_lines(OPEN_NS, 329)))
    assert_frame_equal(live_monitor.store.bins("orders"), bin_events(events, bin="1s"))
    assert live_monitor.get_outages() == []


def test_outage_beyond_replay_limit_is_missing_data(live_monitor):
    with live_monitor.start_monitor(supports_replay=True):
        live_monitor.stream_orders(100)
        live_monitor.disconnect_feed()
        live_monitor.advance_clock(1900)
        assert live_monitor.connection.replay_start_ns is None
        live_monitor.stream_orders(30)
    assert live_monitor.get_outages() == [(99, 2000, "refused")]
    assert live_monitor.store.bins("orders")["A"].count() == 99 + 29
