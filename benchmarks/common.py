"""Shared benchmark utilities: simulated windows, timers, subprocesses and Markdown tables."""

import platform
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from market_te import bin_events
from market_te.config.signals import build_default_signal
from market_te.core.cpu import count_available_cores
from market_te.core.time import MINUTE
from market_te.readers.simulation import SimulatedMarket

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
CLI_COMMAND = (sys.executable, "-m", "market_te")


def simulate_window(signal_name, ticker_count=64, seed=0, bin_count=None):
    """Simulate one window of the default signal `signal_name`.

    Args:
        signal_name: "orders" or "mid".
        ticker_count: Number of tickers.
        seed: Seed of the simulated market.
        bin_count: Number of bins. The default is the signal's window plus its lags.

    Returns:
        The values, (bin, ticker), and the mask of true direct edges, [source, target].
    """
    signal = build_default_signal(signal_name)
    bin_count = bin_count or signal.window_bins + signal.lags
    minutes = (bin_count + 1) * signal.bin // MINUTE + 1
    market = SimulatedMarket(ticker_count, minutes, seed, regime_minutes=minutes)
    bins = bin_events(pl.concat(market.generate_events()), signal_name)
    values = bins.drop("time").tail(bin_count).to_numpy().astype(float)
    return values, market.generate_lag_matrix(0) > 0


def compute_average_precision(te, true_edges, p_value):
    """Return the average precision of `true_edges` when pairs are ranked by `te`, then `p_value`.

    All three are [source, target]. Pairs with no TE are excluded, and ties rank true edges last.
    """
    estimated = np.isfinite(te)
    order = np.lexsort((true_edges[estimated], np.nan_to_num(p_value[estimated]), -te[estimated]))
    hits = true_edges[estimated][order]
    return float(np.mean(np.cumsum(hits)[hits] / (np.flatnonzero(hits) + 1)))


def describe_hardware():
    """Return one sentence with the cores, processor, system and versions."""
    cpu_info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.+)", cpu_info)
    return (
        f"{count_available_cores()} cores of {model[1] if model else platform.processor()}, "
        f"{platform.system()}, Python {platform.python_version()}, numpy {np.__version__}."
    )


def time_call(function, *args, **kwargs):
    """Return the seconds that `function(*args, **kwargs)` takes, and its result."""
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def measure_process(command, **popen_options):
    """Run `command`. Return its seconds, and the peak resident memory of its process tree in MB."""
    start, peak_bytes, command = time.perf_counter(), 0, list(map(str, command))
    process = psutil.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **popen_options
    )
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            process_tree = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
        # Polling adds at most 2% to the measured time.
        time.sleep(min((time.perf_counter() - start) / 50, 0.1))
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} exited with status {process.returncode}")
    return time.perf_counter() - start, peak_bytes / 1e6


def measure_cli(*args):
    """Run `market-te` with `args`. Return its seconds and peak memory in MB."""
    return measure_process([*CLI_COMMAND, *args])


@contextmanager
def spawn_server(*args, **popen_options):
    """Run `market-te` with `args` on a free port. Yield the dashboard's URL and the process."""
    command = [*CLI_COMMAND, *map(str, args), "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes, **popen_options) as process:
        try:
            yield next(line for line in process.stdout if "Dashboard" in line).split()[1], process
        finally:
            process.terminate()


def format_table(header, rows):
    """Return a Markdown table of `header` and `rows`."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def update_docs(page, section, text):
    """Replace what `docs/page` has between `<!-- section -->` and `<!-- end -->` with `text`."""
    path = DOCS_DIRECTORY / page
    prefix, marker, remainder = path.read_text().partition(f"<!-- {section} -->\n")
    if not marker:
        raise SystemExit(f"docs/{page} has no marker <!-- {section} -->")
    path.write_text(prefix + marker + text + remainder[remainder.index("<!-- end -->") :])
    print(text)
