"""Windows at the opens and closes of an exchange's sessions."""

import json
from collections import Counter

import exchange_calendars
import polars as pl
import pytest

from market_te import InputError, open_store
from market_te.core.time import DAY, SECOND, to_nanoseconds
from market_te.readers.simulation import START_NS, SimulatedMarket
from tests.support.commands import run_cli

# An early close, and the open after the holiday that follows it.
CLOSE_NS = to_nanoseconds("2024-07-03T17:00Z")
NEXT_OPEN_NS = to_nanoseconds("2024-07-05T13:30Z")


def test_closing_window_is_estimated_without_event_in_last_bin(tmp_path):
    events = pl.concat(SimulatedMarket(4, 6).generate_events())
    events = events.filter(pl.col("time").to_physical() < START_NS + 355 * SECOND)
    for day in (0, 1, 3):
        shift = pl.duration(days=day, minutes=384)
        events.with_columns(pl.col("time") + shift).write_parquet(tmp_path / f"{day}.parquet")
    config = '[data]\ncalendar = "XNYS"\n[signals.orders]\nat = ["close"]\n[monitor]\nworkers = 1\n'
    (tmp_path / "c.toml").write_text(config)
    run_cli("analyze", "*.parquet", "--config", "c.toml", cwd=tmp_path)
    store = open_store(tmp_path / "market-te-store")
    ends = [f"{end:%d %H:%M}" for end in store.windows()["window_end"]]
    assert ends == ["02 21:00", "03 21:00", "05 21:00"]
    assert store.consistency("orders")["gap"].dt.total_days().to_list() == [1, 2, 3]


def test_monitor_disconnects_at_close_and_resumes_at_next_open(live_monitor):
    live_monitor.now = CLOSE_NS - 400 * SECOND
    with live_monitor.start_monitor(data={"calendar": "XNYS"}):
        live_monitor.stream_orders(400)
        live_monitor.advance_clock(20)
        live_monitor.wait_until_idle()
        assert live_monitor.store.list_window_ends("orders")[-1] == CLOSE_NS
        assert not live_monitor.connection.is_active
        health = live_monitor.get_health()
        assert health.state == "asleep"
        assert health.healthy
        assert health.text == "The market is closed. It opens at 2024-07-05 09:30:00 EDT."

        live_monitor.now = NEXT_OPEN_NS - 60 * SECOND
        live_monitor.advance_clock(60)
        assert live_monitor.get_health().healthy
        assert live_monitor.connection.is_active
        live_monitor.stream_orders(260)
        ends_ns = live_monitor.store.list_window_ends("orders")
        assert ends_ns[-2:] == [CLOSE_NS, NEXT_OPEN_NS + 240 * SECOND]
        assert live_monitor.get_health().state == "running"
        assert live_monitor.get_outages() == []

        live_monitor.advance_clock(300)  # connected, but without messages
        live_monitor.wait_until_idle()
        assert live_monitor.get_health().state == "stale"
        assert not live_monitor.connection.is_active
    windows = live_monitor.store.windows(unfinished=True)
    statuses = windows.filter(pl.col("window_end").to_physical() > CLOSE_NS)["status"]
    assert Counter(statuses) == {"skipped": 7, "done": 2}


def test_trading_halt_is_missing_time_and_expires_overnight(live_monitor):
    """The vendor announces its end before the next open, while the monitor is disconnected."""
    live_monitor.now = CLOSE_NS - 60 * SECOND
    with live_monitor.start_monitor(data={"calendar": "XNYS"}):
        live_monitor.stream_orders(30)
        halt = {"time": live_monitor.now, "ticker": "A", "event": "halt"}
        live_monitor.send_messages(json.dumps(halt))
        live_monitor.stream_orders(30, tickers="B")
        live_monitor.advance_clock(20)
        live_monitor.now = NEXT_OPEN_NS
        live_monitor.stream_orders(30)
    missing_rows = live_monitor.store.bins("orders")["A"].is_null().arg_true()
    assert missing_rows.to_list() == list(range(30, 60))


def test_monitor_raises_only_after_last_day_of_calendar(live_monitor):
    last_day = exchange_calendars.get_calendar("XSHG").bound_max()
    live_monitor.now = to_nanoseconds(f"{last_day:%Y-%m-%d}T23:00Z")
    with live_monitor.start_monitor(data={"calendar": "XSHG"}):
        live_monitor.advance_clock(5)
        health = live_monitor.get_health()
        assert health.state == "asleep"
        assert health.healthy
        assert health.text == "The market is closed."
        live_monitor.now += DAY
        with pytest.raises(InputError, match=f"does not cover {last_day.year + 1}"):
            live_monitor.advance_clock(5)
