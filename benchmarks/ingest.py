"""Throughput from files to bins, and of a websocket feed, for docs/performance.md."""

import json
import tempfile
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import polars as pl
from common import format_table, measure_cli, spawn_server, time_call, update_docs
from vendor_files import write_all_formats
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode
from websockets.sync.server import serve

from market_te import InputError, open_store
from market_te.config.schema import Config
from market_te.config.signals import build_default_signal
from market_te.monitor.sources.recorded import open_file_source
from market_te.preprocessing.pipeline import iter_bin_frames
from market_te.readers.simulation import START_NS

PAGE = "performance.md"
MESSAGE_COUNT = 3_000_000


def count_with_polars(path):
    """Count the orders at `path` per ticker and 100 ms with one group-by, and no validation."""
    is_parquet = path.suffix == ".parquet"
    scan = pl.scan_parquet(path) if is_parquet else pl.scan_csv(path, try_parse_dates=True)
    orders = scan.filter(event="order")
    return orders.group_by(pl.col("time").dt.truncate("100ms"), "ticker").len().collect()


def bin_with_market_te(path):
    """Bin the orders at `path` as `market-te bins` does. Return the number of events."""
    config = Config().apply_overrides(data={"paths": [str(path)]})
    with closing(open_file_source(config)) as source:
        catalog, counters = source.metadata.catalog, source.counters
        signal = catalog.resolve_signal(build_default_signal("orders"))
        for _ in iter_bin_frames(
            source.sorter.iter_batches, signal, catalog, config.data.silence, counters
        ):
            pass
    return counters.total()


def measure_bins_command(path, directory):
    """Return the seconds and peak MB of `market-te bins` on `path`."""
    return measure_cli("bins", path, "--signal", "orders", "--out", directory / "bins.parquet")


def measure_file_throughput(directory):
    """Compare binning with a plain group-by, on 13 hours of 64 tickers."""
    rows = []
    for suffix in ("parquet", "csv"):
        path, peaks_mb = directory / f"events.{suffix}", []
        for minutes in (78, 780):
            measure_cli("simulate", "--out", path, "--minutes", minutes)
            peaks_mb.append(f"{measure_bins_command(path, directory)[1]:.0f}")
        polars_seconds = min(time_call(count_with_polars, path)[0] for _ in range(3))
        seconds, event_count = min(time_call(bin_with_market_te, path) for _ in range(3))
        rates = [f"{event_count / duration / 1e6:.1f}" for duration in (seconds, polars_seconds)]
        rows.append([suffix, *rates, f"{polars_seconds / seconds:.2f}", ", ".join(peaks_mb)])
    header = ["File", "Million events per second", "Plain group-by", "Ratio"]
    update_docs(PAGE, "files", format_table([*header, "Peak MB: 78 and 780 minutes"], rows))


def measure_readers(directory):
    """Time `market-te bins` on each file format, at two sizes."""
    cells, header = {}, ["`market-te bins` from"]
    for minutes in (5, 390):
        (input_directory := directory / str(minutes)).mkdir()
        paths, row_count = write_all_formats(input_directory, minutes)
        header.append(f"{row_count:,} rows")
        for name, path in paths.items():
            seconds, peak_mb = measure_bins_command(path, directory)
            cells.setdefault(name, []).append(f"{seconds:.2f} s, {peak_mb:.0f} MB")
    rows = [[name, *cells[name]] for name in sorted(cells)]
    update_docs(PAGE, "readers", format_table(header, rows))


def serialize_binance_frames(tickers):
    """Return `bookTicker` messages for `tickers` as websocket frames, so that sending is cheap."""
    draws = np.random.default_rng(0).integers((len(tickers), 50), size=(MESSAGE_COUNT, 2))
    frames = bytearray()
    for index, (ticker_index, bid_cents) in enumerate(draws.tolist()):
        ticker = tickers[ticker_index]
        data = {"e": "bookTicker", "u": index, "s": ticker}
        data |= {"b": f"100.{bid_cents:02}", "B": "2.507", "a": "100.60", "A": "2.510"}
        data |= dict.fromkeys("TE", START_NS // 10**6 + index)
        message = {"stream": f"{ticker.lower()}@bookTicker", "data": data}
        text = json.dumps(message, separators=(",", ":"))
        frames += Frame(Opcode.TEXT, text.encode()).serialize(mask=False)
    return frames


def sample_busy_statuses(store_path):
    """Poll the monitor until it has read 95% of the messages. Keep the statuses with a backlog."""
    statuses, deadline = [], time.monotonic() + 180
    while time.monotonic() < deadline:
        time.sleep(0.2)
        with suppress(InputError):
            if (status := open_store(store_path).read_status()) and status.waiting:
                statuses.append(status)
                if status.events["accepted"] >= 0.95 * MESSAGE_COUNT:
                    break
    return statuses


def measure_websocket_throughput(directory):
    """Send Binance messages for 64 tickers from a loopback server as fast as they are read."""
    tickers = [f"T{index}USDT" for index in range(64)]
    frames = serialize_binance_frames(tickers)

    def send_frames(connection):
        connection.socket.sendall(frames)
        with suppress(ConnectionClosed):
            for _ in connection:
                pass

    with serve(send_frames, "127.0.0.1", 0, compression=None, ping_interval=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
        (directory / "config.toml").write_text(
            f'[feed]\nname = "binance"\nurl = "{url}"\n[data]\ntickers = {tickers}'
        )
        with spawn_server("run", "config.toml", cwd=directory):
            statuses = sample_busy_statuses(directory / "market-te-store")
    first, last = statuses[0], statuses[-1]
    seconds = (last.written_at - first.written_at) / 1e9
    rate = (last.events["accepted"] - first.events["accepted"]) / seconds
    row = [f"{rate:,.0f}", sum(last.windows.values()), last.events.get("late", 0)]
    header = ["Messages per second", "Windows finished meanwhile", "Late events"]
    update_docs(PAGE, "websocket", format_table(header, [row]))


if __name__ == "__main__":
    for benchmark in (measure_readers, measure_websocket_throughput, measure_file_throughput):
        with tempfile.TemporaryDirectory() as temporary:
            benchmark(Path(temporary))
