"""Fault injection: a recorded day through a loopback feed, with 100 faults, for docs/promises.md.

python benchmarks/soak.py DIRECTORY

Every due window must be done or skipped, and must equal a replay of the stored bins.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import polars as pl
import psutil
from common import CLI_COMMAND, update_docs
from polars.testing import assert_frame_equal
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from market_te import open_store, read_events
from market_te.core.time import HOUR, SECOND

FAULT_COUNT, SPEED, SEED = 100, 80, 0
SIGNALS = '[signals.mid]\n[signals.orders]\nbin = "1s"\nwindow = "50m"\nstep = "5m"\n'
WORKER_COMMAND_MARKER = "execution.worker"


def read_messages(directory):
    """Return the tickers in `directory`, and (time in ns, Alpaca message) for each second."""
    quotes = read_events(directory, calendar="XNYS").filter(event="quote")
    item = pl.struct(T=pl.lit("q"), S="ticker", bp="bid", ap="ask", t=pl.col("time").cast(int))
    seconds = quotes.group_by("time", maintain_order=True).agg(item.struct.json_encode())
    messages = seconds.select(pl.col("time").cast(int), "[" + pl.nth(1).list.join(",") + "]")
    return sorted(quotes["ticker"].unique()), messages.rows()


class FaultInjector:
    """Feeds a monitor process and injects faults.

    Each name in `FAULTS` is a method. It takes the event time in ns, and may return a number of
    seconds of data to drop.
    """

    FAULTS = (
        *("kill_monitor", "kill_worker", "suspend_monitor", "suspend_worker"),
        *("close_connection", "drop_data", "send_malformed_messages", "send_future_timestamps"),
    )

    def __init__(self, directory):
        self.directory, self.random, self.sockets = directory, random.Random(SEED), []
        self.log = (directory / "log").open("w")

    def handle_connection(self, socket):
        with suppress(ConnectionClosed):
            for _ in range(2):  # authentication, then subscription
                socket.send('[{"T":"success"}]')
                socket.recv()
            self.sockets.append(socket)
            for _ in socket:
                pass

    def start_monitor(self):
        keys = dict.fromkeys(("APCA_API_KEY_ID", "APCA_API_SECRET_KEY"), "placeholder")
        command = [*CLI_COMMAND, "run", self.directory / "config.toml", "--port", "0"]
        self.sockets.clear()
        self.monitor = psutil.Popen(
            command, env=os.environ | keys, stdout=self.log, stderr=self.log
        )

    def send_message(self, text):
        while True:
            assert self.monitor.poll() is None, (self.directory / "log").read_text()[-2000:]
            with suppress(IndexError, ConnectionClosed):
                return self.sockets[-1].send(text)
            time.sleep(0.05)

    def signal_worker(self, signal_number):
        with suppress(psutil.NoSuchProcess, IndexError):
            children = self.monitor.children()
            workers = [child for child in children if WORKER_COMMAND_MARKER in str(child.cmdline())]
            self.random.choice(workers).send_signal(signal_number)

    def kill_monitor(self, time_ns):
        workers = self.monitor.children()
        self.monitor.kill()
        self.monitor.wait()
        for worker in workers:  # a suspended worker cannot detect that its parent has died
            with suppress(psutil.NoSuchProcess):
                worker.resume()
        self.start_monitor()
        return self.random.randrange(30)

    def kill_worker(self, time_ns):
        self.signal_worker(signal.SIGKILL)

    def suspend_worker(self, time_ns):
        self.signal_worker(signal.SIGSTOP)

    def suspend_monitor(self, time_ns):
        self.monitor.suspend()
        time.sleep(self.random.uniform(1, 7))
        self.monitor.resume()

    def close_connection(self, time_ns):
        self.send_message("[]")
        self.sockets[-1].close()
        return self.random.randrange(20)

    def drop_data(self, time_ns):
        return self.random.randrange(61, 150)  # longer than the default data.silence

    def send_malformed_messages(self, time_ns):
        for text in ("junk", '[{"T":"q","S":"AAPL","t":"soon"}]', '[{"T":"q","bp":[]}]') * 30:
            self.send_message(text)

    def send_future_timestamps(self, time_ns):
        quote = {"T": "q", "S": "AAPL", "bp": 1, "ap": 1, "t": time_ns + 5 * HOUR}
        self.send_message(json.dumps([quote] * 3))

    def replay_messages(self, messages):
        """Send `messages` with faults at random indices. Return the count of each fault."""
        fault_indices = set(self.random.sample(range(60, len(messages) - 300), FAULT_COUNT))
        fault_counts, resume_ns = Counter(), 0
        for index, (time_ns, text) in enumerate(messages):
            if index in fault_indices:
                fault_counts[fault := self.random.choice(self.FAULTS)] += 1
                dropped_seconds = getattr(self, fault)(time_ns) or 0
                resume_ns = max(resume_ns, time_ns + dropped_seconds * SECOND)
            if time_ns >= resume_ns:
                self.send_message(text)
                time.sleep(1 / SPEED)
        return fault_counts

    def stop_monitor(self, last_event_ns):
        """Stop the monitor once it has reached `last_event_ns` and been idle for five seconds."""
        idle_seconds = 0
        while idle_seconds < 5:
            time.sleep(1)
            status = open_store(self.directory / "live").read_status()
            is_idle = status.event_time == last_event_ns and not status.waiting
            idle_seconds = idle_seconds + 1 if is_idle else 0
        self.monitor.terminate()
        assert self.monitor.wait() == 0


def verify_store(directory):
    """Check the live store against a replay. Return the window counts by status, and outages."""
    live, replay_path = open_store(directory / "live"), directory / "replay"
    subprocess.run([*CLI_COMMAND, "analyze", live.path, "--store", replay_path], check=True)
    edges = (store.edges().drop("available_at") for store in (live, open_store(replay_path)))
    assert_frame_equal(*edges, check_exact=True)
    outages = live.outages().cast({"start": int, "end": int}).rows()
    for name, settings in live.manifest.signals.items():
        times, step_ns = live.bins(name)["time"].cast(int), settings.step
        ends = range((times[0] // step_ns + 1) * step_ns, times[-1] + 2, step_ns)
        assert {live.read_record(name, end_ns).status for end_ns in ends} <= {"done", "skipped"}
    observed = live.bins("orders").filter(pl.any_horizontal(pl.exclude("time") >= 0))
    for missing_ns in set(range(times[0], times[-1], SECOND)) - set(observed["time"].cast(int)):
        assert any(start - SECOND < missing_ns <= end for start, end, _ in outages), missing_ns
    assert not live.damaged_files
    return Counter(live.windows(unfinished=True)["status"]), len(outages)


if __name__ == "__main__":
    tickers, messages = read_messages(sys.argv[1])
    with tempfile.TemporaryDirectory() as temporary:
        injector = FaultInjector(Path(temporary))
        with serve(injector.handle_connection, "127.0.0.1", 0, compression=None) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
            (injector.directory / "config.toml").write_text(
                f'[feed]\nname = "alpaca"\nurl = "{url}"\n[monitor]\nstore = "live"\n'
                f'[data]\ntickers = {tickers}\ncalendar = "24/7"\n{SIGNALS}'
            )
            injector.start_monitor()
            try:
                fault_counts = injector.replay_messages(messages)
                injector.stop_monitor(messages[-1][0])
            finally:
                with suppress(psutil.NoSuchProcess):
                    injector.monitor.kill()
        window_counts, outage_count = verify_store(injector.directory)
    faults = ", ".join(
        f"{fault_counts[fault]} × {fault.replace('_', ' ')}" for fault in FaultInjector.FAULTS
    )
    summary = (
        f"The faults were {faults}.\n\n"
        f"{window_counts['done']} windows were done and equal the replay's bit for bit, "
        f"{window_counts['skipped']} were skipped with a reason, and {window_counts['failed']} "
        f"failed. Every missing second is within one of {outage_count} recorded outages.\n"
    )
    update_docs("promises.md", "soak", summary)
