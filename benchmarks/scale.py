"""Cost against tickers and bins, for docs/performance.md and the sizing in docs/cluster.md.

python benchmarks/scale.py PATH    PATH has a recorded session of 64 stocks' quotes
"""

import math
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import (
    compute_average_precision,
    describe_hardware,
    format_table,
    measure_process,
    simulate_window,
    time_call,
    update_docs,
)
from distributed import Client, LocalCluster
from peer_methods import LAGS
from recorded_session import read_session
from scipy import optimize

from market_te import influence
from market_te.config.signals import build_default_signal
from market_te.core.cpu import count_available_cores
from market_te.core.time import SECOND

SEED = 13
MEASURED_TICKER_COUNTS, PROJECTED_TICKER_COUNTS = (64, 128, 256, 512), (1000, 2000, 3000)
# The ticker count, and the window's length as a multiple of the default.
SIMULATED_SIZES = ((64, 1), (512, 1), (64, 10))
COLUMNS = ["Model", "Tickers", "Bins", "Seconds", "First call", "Peak MB"]
# The first call includes the imports. A small window is then timed three more times.
TIMING_SCRIPT = """
import sys, time, numpy, market_te
values, seconds = numpy.load(sys.argv[1]), []
for _ in range(4 if values.size < 300_000 else 1):
    start = time.perf_counter()
    result = market_te.influence(values, sys.argv[2])
    seconds.append(time.perf_counter() - start)
numpy.savez(sys.argv[3], seconds=seconds, te=result.te, p_value=result.p_value)
"""
DEFAULT_ESTIMATORS = {"orders": "gbm", "mid": "tcn"}
# With Dask's own setting, its workers return every freed array to the kernel.
MALLOC_SETTINGS = {"MALLOC_TRIM_THRESHOLD_": "134217728", "MALLOC_MMAP_THRESHOLD_": "33554432"}


def measure_window(values, estimator, true_edges=None):
    """Return the cells of `COLUMNS` for `values`, and the precision if `true_edges` is given."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input.npy"), Path(directory, "output.npz")
        np.save(input_path, values)
        command = [sys.executable, "-c", TIMING_SCRIPT, input_path, estimator, output_path]
        _, peak_mb = measure_process(command)
        result = dict(np.load(output_path))
    cold_seconds, *warm_seconds = result["seconds"]
    row = [f"`{estimator}`", values.shape[1], f"{len(values) - LAGS:,}"]
    row += [f"{np.median(warm_seconds):.2f}" if warm_seconds else ""]
    row += [f"{cold_seconds:.1f}", f"{peak_mb:,.0f}"]
    if true_edges is not None:
        row.append(f"{compute_average_precision(result['te'], true_edges, result['p_value']):.2f}")
    return row


def measure_recorded_windows(path):
    """Return the Markdown table for windows of the session at `path`."""
    mids, counts, *_ = read_session(path)
    shifted_copies = np.hstack([mids.get_window(2500 * index) for index in range(8)])[:, :504]
    cases = [
        (counts.name, counts.list_windows()[3], "gbm"),
        (mids.name, mids.list_windows()[3], "gbm"),
        (mids.name, mids.list_windows()[3], "tcn"),
        (f"{mids.name}, the whole day", mids.values, "tcn"),
        (f"{mids.name}, shifted copies", shifted_copies, "gbm"),
    ]
    rows = [[name, *measure_window(values, estimator)] for name, values, estimator in cases]
    return format_table(["Series", *COLUMNS], rows)


def measure_simulated_windows():
    """Return the Markdown table for simulated windows of `SIMULATED_SIZES`."""
    rows = []
    for name, estimator in DEFAULT_ESTIMATORS.items():
        signal = build_default_signal(name)
        for ticker_count, length_factor in SIMULATED_SIZES:
            bin_count = length_factor * signal.window_bins + signal.lags
            values, true_edges = simulate_window(name, ticker_count, SEED, bin_count)
            rows.append([f"`{name}`", *measure_window(values, estimator, true_edges)])
    return format_table(["Signal", *COLUMNS, "Average precision"], rows)


def measure_cluster_sizing(client):
    """Fit core-seconds on `client` as a cost per ticker and per pair, with relative errors."""
    columns, cost_descriptions = [], []
    design = np.array([[count, count * (count - 1)] for count in MEASURED_TICKER_COUNTS])
    for name, estimator in DEFAULT_ESTIMATORS.items():
        influence(simulate_window(name, 16)[0], estimator, cluster=client)  # warm-up
        windows = (simulate_window(name, count, SEED)[0] for count in MEASURED_TICKER_COUNTS)
        core_seconds = [
            count_available_cores() * time_call(influence, window, estimator, cluster=client)[0]
            for window in windows
        ]
        per_ticker, per_pair = optimize.nnls(design / np.c_[core_seconds], np.ones(len(design)))[0]
        core_seconds += [
            count * (per_ticker + (count - 1) * per_pair) for count in PROJECTED_TICKER_COUNTS
        ]
        time_budget = build_default_signal(name).step / SECOND / 2
        columns.append([f"{cost:,.{int(cost < 10)}f}" for cost in core_seconds])
        columns.append([math.ceil(cost / time_budget) for cost in core_seconds])
        cost_descriptions.append(
            f"`{name}` costs {per_ticker * 1e3:.0f} ms per ticker "
            f"and {per_pair * 1e6:.0f} µs per pair"
        )
    labels = [*map(str, MEASURED_TICKER_COUNTS)]
    labels += [f"{count:,} (projected)" for count in PROJECTED_TICKER_COUNTS]
    header = ["Tickers", "`orders`: core-seconds", "Workers for a 30 s step"]
    header += ["`mid`: core-seconds", "Workers for a 5 min step"]
    table = format_table(header, zip(labels, *columns, strict=True))
    return f"{table}\nOn one core, {'; '.join(cost_descriptions)}.\n"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    recorded_table = measure_recorded_windows(sys.argv[1])
    update_docs("performance.md", "recorded", f"{recorded_table}\n{describe_hardware()}\n")
    update_docs("performance.md", "scale", measure_simulated_windows())
    os.environ |= MALLOC_SETTINGS
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=count_available_cores(), threads_per_worker=1, **loopback
        ) as cluster,
        Client(cluster) as client,
    ):
        update_docs("cluster.md", "sizing", measure_cluster_sizing(client))
