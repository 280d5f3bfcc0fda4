"""A shock's way from a loopback feed to the store, the page and a loopback webhook.

The feed pauses `feed.lateness` and two seconds after the onset, and the shock must arrive without
any later data. That bounds the delay in event time. benchmarks/live_shock.py measures wall time.
"""

import polars as pl
import pytest

from market_te import open_store
from market_te.core.time import MINUTE, SECOND, to_datetime, to_nanoseconds
from tests.support.commands import http_get
from tests.support.event_quotes import SHOCK_SECOND, select_quotes
from tests.support.market_data import OPEN_NS
from tests.support.polling import wait_until
from tests.support.shock_feed import encode_quotes, spawn_shock_monitor

DEADLINE_NS = 4 * SECOND
# No window has enough data, so the shock cannot depend on one.
CONFIG = '[signals.mid]\nwindow = "4h"\nestimator = "granger"\nlags = 2\n[monitor]\nworkers = 1\n'


def play_shock(directory, quotes, onset_ns):
    """Play `quotes`, and return the shock's first and last message and its origins in the store."""
    messages, time_ns = encode_quotes(quotes), pl.col("time")
    deadline_ns, onset_text = onset_ns + DEADLINE_NS, f"{to_datetime(onset_ns):%H:%M:%S}"

    def find_message(state):
        texts = (body["message"] for body in monitor.bodies if body["state"] == state)
        return next((text for text in texts if text.startswith(onset_text)), None)

    with spawn_shock_monitor(directory, quotes["ticker"].unique().sort(), CONFIG) as monitor:
        for message in messages.filter(time_ns < deadline_ns)["message"]:
            monitor.socket.send(message)
        first_message = wait_until(lambda: find_message("firing"))
        shocks = open_store(directory / "market-te-store").read_shocks(onset_ns)
        wait_until(lambda: onset_text in http_get(f"{monitor.url}/heartbeat")[1])
        later = messages.filter(time_ns.is_between(deadline_ns, onset_ns + 70 * SECOND))
        for message in later["message"]:
            monitor.socket.send(message)
        last_message = wait_until(lambda: find_message("resolved"))
    assert len({body["id"] for body in monitor.bodies}) == len(monitor.bodies)
    return first_message, last_message, set(shocks.filter("is_origin")["ticker"])


def test_simulated_shock_reaches_webhook_in_time(tmp_path):
    first, last, origins = play_shock(tmp_path, select_quotes(), OPEN_NS + SHOCK_SECOND * SECOND)
    assert origins == set("ABC")
    assert first.startswith("14:40:10 A, B and C moved")
    assert "D followed" in last


def test_sterling_crash_reaches_webhook_in_time(tmp_path, recorded_data_directory):
    onset_ns = to_nanoseconds("2016-10-06T23:07:03Z")
    if not (path := recorded_data_directory / "fx" / "2016-10-06.parquet").exists():
        pytest.skip("no recorded currency quotes in MARKET_TE_TEST_DATA")
    # The detector compares a move with those of the hour before it.
    offset_ns = pl.col("time").to_physical() - onset_ns
    quotes = pl.read_parquet(path).filter(offset_ns.is_between(-65 * MINUTE, 2 * MINUTE))
    first, last, origins = play_shock(tmp_path, quotes, onset_ns)
    assert origins == {"EURGBP", "GBPAUD", "GBPCAD", "GBPNZD"}
    assert first.startswith("23:07:03 EURGBP, GBPAUD, GBPCAD and GBPNZD moved")
    assert "GBPNZD moved first" in last
    assert "more followed" in last
