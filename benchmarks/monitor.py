"""Latency from a window's end to the store in a live monitor, for docs/performance.md."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
from common import format_table, simulate_window, spawn_server, time_call, update_docs
from peer_methods import run_pyinform_scan
from synthetic import simulate_factor_market

from market_te import InputError, open_store
from market_te.config.signals import build_default_signal
from market_te.core.cpu import count_available_cores
from market_te.readers.simulation import START_NS
from market_te.store.layout import get_window_path

SEED, WINDOW_COUNT, TIMEOUT_SECONDS = 12, 6, 60


def format_event_lines(signal, values, first_bin):
    """Return JSON lines whose bins, from the index `first_bin` on, are `values` (bin, ticker)."""
    rows, tickers = np.nonzero(np.ones_like(values))
    events = pl.DataFrame(
        {
            "time": START_NS + (first_bin + rows) * signal.bin + tickers,
            "ticker": [f"T{index}" for index in tickers],
        }
    )
    if signal.measure == "orders":
        return events[np.repeat(np.arange(values.size), values.astype(int).ravel())].write_ndjson()
    return events.with_columns(bid=values.ravel(), ask=values.ravel()).write_ndjson()


def is_monitor_idle(store_path):
    """Return whether the monitor that writes `store_path` has data and no waiting window."""
    with suppress(InputError):
        status = open_store(store_path).read_status()
        return bool(status and status.event_time and not status.waiting)
    return False


def measure_latencies(signal_name, values, directory):
    """Return the seconds from the first event after each window's end until its file exists.

    The first window is excluded, because it includes the workers' imports.
    """
    signal, store_path = build_default_signal(signal_name), directory / "store"
    config_path = directory / "config.toml"
    config_path.write_text(f'[feed]\nname = "stdin"\nlateness = "0s"\n[signals.{signal_name}]')
    values = values if signal_name == "orders" else 1000 + values.cumsum(axis=0)
    step_bins, next_bin, latencies = signal.step // signal.bin, 0, []
    first_end = len(values) - 1 - (WINDOW_COUNT - 1) * step_bins
    args = ("run", config_path, "--store", store_path)
    with spawn_server(*args, stdin=subprocess.PIPE) as (_, monitor):
        for end in range(first_end, len(values), step_bins):
            lines = format_event_lines(signal, values[next_bin:end], next_bin)
            print(lines, end="", file=monitor.stdin, flush=True)
            # The random delay samples the phase of the monitor's polling.
            time.sleep(3 + np.random.default_rng(end).random())
            while not is_monitor_idle(store_path):
                time.sleep(0.2)
            lines = format_event_lines(signal, np.maximum(values[end : end + 1], 1), end)
            path = get_window_path(store_path, signal_name, START_NS + end * signal.bin, True)
            start, next_bin = time.perf_counter(), end + 1
            print(lines, end="", file=monitor.stdin, flush=True)
            while not path.exists():
                time.sleep(0.005)
                assert time.perf_counter() - start < TIMEOUT_SECONDS, f"{path} was not written"
            latencies.append(time.perf_counter() - start)
    return latencies[1:]


if __name__ == "__main__":
    rows = []
    for name in ("orders", "mid"):
        signal = build_default_signal(name)
        bin_count = signal.window_bins + WINDOW_COUNT * signal.step // signal.bin + 1
        markets = {
            "simulated": simulate_window(name, seed=SEED, bin_count=bin_count)[0],
            "one common factor": simulate_factor_market(
                np.random.default_rng(SEED), name, bin_count
            ),
        }
        for label, values in markets.items():
            with tempfile.TemporaryDirectory() as temporary:
                latencies = measure_latencies(name, values, Path(temporary))
            last_window = values[-signal.window_bins - signal.lags :]
            pyinform_seconds, _ = time_call(run_pyinform_scan, last_window, range(64))
            pyinform_seconds /= count_available_cores()
            median = np.median(latencies)
            cells = (median, max(latencies), pyinform_seconds, pyinform_seconds / median)
            rows.append([f"`{name}`", label, *(f"{cell:.2f}" for cell in cells)])
    header = ["Signal", "Market", "Median seconds", "Maximum", "PyInform's scan", "Speed"]
    update_docs("performance.md", "monitor", format_table(header, rows))
