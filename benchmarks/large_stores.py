"""Large stores for the dashboard and export benchmarks, built by repeating a few windows."""

from contextlib import closing

import numpy as np
from common import measure_cli

from market_te import Influence, open_store
from market_te.core.time import DAY
from market_te.estimation.fields import PAIR_FIELDS
from market_te.readers.simulation import START_NS
from market_te.store.layout import get_window_path
from market_te.store.writer import StoreWriter

DAY_COUNT, WINDOWS_PER_DAY = 21, 780
WIDE_TICKER_COUNT, WIDE_WINDOW_COUNT = 504, 72


def read_samples(directory):
    """Return the sample store's manifest, and its windows as (record, result)."""
    store = open_store(directory / "samples")
    return store.manifest, [
        (store.read_record("orders", end_ns), store.influence("orders", end_ns))
        for end_ns in store.list_window_ends("orders")
    ]


def link_window(store_path, original_ns, copy_ns):
    """Hard-link the window that ends at `original_ns` as one that ends at `copy_ns`."""
    path = get_window_path(store_path, "orders", copy_ns, True)
    path.parent.mkdir(exist_ok=True)
    path.hardlink_to(get_window_path(store_path, "orders", original_ns, True))


def build_month_store(directory, written_day_count=1):
    """Build a month of 64-ticker windows under `directory`, and return the store's path.

    The last `written_day_count` days are written in full, and the earlier ones are hard links.
    """
    events_path, store_path = directory / "events.parquet", directory / "month"
    measure_cli("simulate", "--out", events_path, "--minutes", 9)
    flags = ("--signal", "orders", "--no-pooling", "--store", directory / "samples")
    measure_cli("analyze", events_path, *flags)
    manifest, samples = read_samples(directory)
    with closing(StoreWriter(store_path, manifest)) as writer:
        for index in range(1, WINDOWS_PER_DAY + 1):
            record, result = samples[index % len(samples)]
            end_ns = START_NS + index * manifest.signals["orders"].step
            for day in range(written_day_count):
                moved_record = record.model_copy(update={"window_end": end_ns - day * DAY})
                writer.write_window(moved_record, result)
            for day in range(written_day_count, DAY_COUNT):
                link_window(store_path, end_ns, end_ns - day * DAY)
    return store_path


def build_wide_store(directory):
    """Build a day of 504 tickers from the samples of `build_month_store`. Return its path."""
    manifest, samples = read_samples(directory)
    store_path, step_ns = directory / "wide", manifest.signals["orders"].step
    columns = np.arange(WIDE_TICKER_COUNT) % len(manifest.tickers)
    tickers = [f"{manifest.tickers[column]}.{index}" for index, column in enumerate(columns)]
    sectors = {ticker: ticker[4:7] for ticker in tickers}  # SIM-ENE1 is in ENE
    manifest = manifest.model_copy(update={"tickers": tickers, "sectors": sectors})

    def tile_result(result, direct=None):
        values = {name: getattr(result, name)[np.ix_(columns, columns)] for name in PAIR_FIELDS}
        return Influence.from_cells(tickers, np.s_[:], values, {}, direct)

    with closing(StoreWriter(store_path, manifest)) as writer:
        for index, (record, result) in enumerate(samples):
            end_ns = START_NS + index * step_ns
            moved_record = record.model_copy(update={"window_end": end_ns})
            writer.write_window(moved_record, tile_result(result, tile_result(result.direct)))
            for copy_index in range(index + len(samples), WIDE_WINDOW_COUNT, len(samples)):
                link_window(store_path, end_ns, START_NS + copy_index * step_ns)
    return store_path
