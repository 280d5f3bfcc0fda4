"""The wall time from a recorded shock to its webhook and its dashboard alert, for docs/events.md.

python -m benchmarks.live_shock FILE ONSET    such as quotes.parquet 2016-10-06T23:07:03Z

It plays FILE through a loopback feed into `market-te run` with a `mid` signal: first the
history at full speed, and then, once the monitor has read it, the time around ONSET in real time.
"""

import sys
import tempfile
import threading
import time
from pathlib import Path

import polars as pl

from benchmarks.common import format_table, update_docs
from market_te import open_store, read_events
from market_te.core.time import MINUTE, SECOND, to_datetime, to_nanoseconds
from tests.support.commands import http_get
from tests.support.polling import wait_until
from tests.support.shock_feed import encode_quotes, spawn_shock_monitor

HISTORY_NS, PACED_NS = 65 * MINUTE, 15 * SECOND
DASHBOARD_POLL_SECONDS = 0.5  # as in dashboard/assets/view.js
CONFIG = '[signals.mid]\nwindow = "10m"\nstep = "5m"\nlags = 5\nestimator = "granger"\n'


def measure_delays(quotes, onset_ns, directory):
    """Return the seconds from `onset_ns` to its arrival at each output, and all messages."""
    messages, arrivals = encode_quotes(quotes), {}
    paced_start_ns, onset_text = onset_ns - PACED_NS, f"{to_datetime(onset_ns):%H:%M:%S}"

    def record_request(request_count):
        if monitor.bodies[-1]["message"].startswith(onset_text):
            arrivals.setdefault("Webhook", time.time_ns())
        return 200

    def wait_for_dashboard_alert():
        while onset_text not in http_get(f"{monitor.url}/heartbeat")[1]:
            time.sleep(DASHBOARD_POLL_SECONDS)
        arrivals["Dashboard request"] = time.time_ns()

    tickers = quotes["ticker"].unique().sort()
    with spawn_shock_monitor(directory, tickers, CONFIG, record_request) as monitor:
        for message in messages.filter(pl.col("time") < paced_start_ns)["message"]:
            monitor.socket.send(message)
        store = open_store(directory / "market-te-store")
        wait_until(lambda: (store.read_status().event_time or 0) > paced_start_ns - 5 * SECOND)
        offset_ns = time.time_ns() - paced_start_ns
        threading.Timer(PACED_NS / SECOND, wait_for_dashboard_alert).start()
        for time_ns, message in messages.filter(pl.col("time") >= paced_start_ns).iter_rows():
            time.sleep(max(time_ns + offset_ns - time.time_ns(), 0) / SECOND)
            monitor.socket.send(message)
    arrivals = {"Store": store.read_shocks(onset_ns)["available_at"].to_physical()[0], **arrivals}
    delays = {name: (time_ns - offset_ns - onset_ns) / SECOND for name, time_ns in arrivals.items()}
    return delays, [body["message"] for body in monitor.bodies]


if __name__ == "__main__":
    onset_ns = to_nanoseconds(sys.argv[2])
    offsets_ns = pl.col("time").to_physical() - onset_ns
    quotes = read_events(sys.argv[1]).filter(offsets_ns.is_between(-HISTORY_NS, PACED_NS))
    with tempfile.TemporaryDirectory() as directory:
        delays, messages = measure_delays(quotes.cast({"ticker": str}), onset_ns, Path(directory))
    print(*messages, sep="\n")
    cells = [f"{delay:.1f} s" for delay in delays.values()]
    update_docs("events.md", "live-shock", format_table(list(delays), [cells]))
