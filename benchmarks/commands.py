"""Commands and library calls, on a recorded day and on simulated data, for docs/performance.md.

python benchmarks/commands.py FILE    FILE has a recorded session of quotes
"""

import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import polars as pl
from common import format_table, measure_cli, spawn_server, time_call, update_docs

import market_te


def measure_restart(directory, store_path, signal_name):
    """Return the seconds until a live monitor has loaded `store_path` and written its status."""
    config_path = directory / "config.toml"
    config_path.write_text(f'[feed]\nname = "stdin"\n[signals.{signal_name}]')
    start = time.perf_counter()
    with spawn_server("run", config_path, "--store", store_path, stdin=subprocess.PIPE):
        while not market_te.open_store(store_path).read_status().feed:
            time.sleep(0.02)
        return time.perf_counter() - start


def measure_interfaces(events_path, signal_name, directory):
    """Return one table column, as label to cell, for `signal_name` of the file `events_path`."""
    cells, store_path = {}, directory / signal_name

    def record_command(label, *args):
        seconds, peak_mb = measure_cli(*args)
        cells[label] = f"{seconds:.1f} s, {peak_mb:,.0f} MB"

    def record_call(label, function, *args, **kwargs):
        seconds, result = time_call(function, *args, **kwargs)
        cells[label] = f"{seconds:.2f} s"
        return result

    flags = ("--signal", signal_name, "--store", store_path)
    bins_path = directory / "bins.parquet"
    record_command("`bins`", "bins", events_path, "--signal", signal_name, "--out", bins_path)
    record_command("`analyze --no-pooling`", "analyze", events_path, *flags, "--no-pooling")
    store = market_te.open_store(store_path)
    ends = store.windows()["window_end"]
    cells["Windows estimated"] = len(ends)
    record_command("`analyze` again, which pools the span", "analyze", events_path, *flags)
    label = "`analyze --no-pooling`, with every window stored"
    record_command(label, "analyze", events_path, *flags, "--no-pooling")
    record_command("`status`", "status", "--store", store_path)
    record_command("`validate`", "validate", *flags)
    record_command("`validate --direct`", "validate", *flags, "--direct")
    record_command("`export`, HTML report", "export", *flags, "--out", directory / "report.html")
    start, middle, end = ends[0] - timedelta(hours=1), ends[len(ends) // 2], ends[-1]
    spans = ("--first", start, middle, "--second", middle, end)
    record_command("`compare`, two halves", "compare", *flags, *spans)
    for method in ("edges", "features", "quality", "consistency"):
        record_call(f"`store.{method}`", getattr(store, method), signal_name)
    record_call("`store.as_of`", store.as_of, 2**62)
    events = record_call("`read_events`", market_te.read_events, events_path)
    bins = record_call("`bin_events`", market_te.bin_events, events, signal_name)
    pair, window = bins.select(pl.nth(1, 2)), bins.tail(3720)
    market_te.influence(window)  # warm-up: the imports
    record_call("`transfer_entropy`, one pair, all bins", market_te.transfer_entropy, *pair)
    record_call("`influence`, 3,600 bins", market_te.influence, window)
    record_call('`influence`, `given="market"`', market_te.influence, window, given="market")
    record_call("`influence`, given one ticker", market_te.influence, window, given=bins.columns[1])
    record_call("`rolling`, consecutive windows of 3,600 bins", market_te.rolling, bins, 3600)
    restart_seconds = measure_restart(directory, store_path, signal_name)
    cells["Restart of a live monitor on that store"] = f"{restart_seconds:.1f} s"
    return cells


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        simulated_path = directory / "events.parquet"
        measure_cli(
            "simulate", "--out", simulated_path, "--tickers", 8, "--minutes", 40, "--seed", 14
        )
        recorded = measure_interfaces(sys.argv[1], "mid", directory)
        simulated = measure_interfaces(simulated_path, "orders", directory)
    header = ["Operation", "`mid` of the recorded day"]
    header += ["`orders` of 8 simulated tickers, 40 minutes"]
    rows = [[label, recorded[label], simulated[label]] for label in recorded]
    update_docs("performance.md", "commands", format_table(header, rows))
