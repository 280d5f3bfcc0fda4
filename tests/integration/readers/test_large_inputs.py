"""Inputs that need an external sort, or have too many tickers."""

from contextlib import closing

import numpy as np
import polars as pl

from market_te import bin_events
from market_te.core.events import to_records
from market_te.preprocessing import external_sort
from market_te.readers import text
from tests.support.commands import run_cli
from tests.support.input_files import read_content
from tests.support.market_data import OPEN_NS, SECOND


def test_external_sort_orders_events_in_small_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(external_sort, "BLOCK_ROWS", 100)
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 777)
    rng = np.random.default_rng(0)
    seconds, names = 1_704_205_800 + rng.integers(900, size=2000), rng.choice(list("CAB"), 2000)
    raw = pl.DataFrame({"time": seconds, "ticker": names, "price": np.arange(2000) + 1.0})
    table = read_content(tmp_path, raw.write_csv())
    with closing(
        external_sort.ExternalEventSorter(lambda: table.sort("price").iter_slices(300))
    ) as sorter:
        batches = list(sorter.iter_batches())
    assert max(map(len, batches)) < 200
    assert np.concatenate(batches).tobytes() == to_records(table, list("ABC")).tobytes()


def test_large_universe_selects_64_most_active_at_open(tmp_path):
    early = [(OPEN_NS + index, f"T{index}") for index in range(3000)] + [
        (OPEN_NS + SECOND, f"T{index}") for index in range(100, 164)
    ]
    late = [(OPEN_NS + 600 * SECOND + index, "T7") for index in range(50)]
    table = pl.DataFrame(
        sorted(early + late, key=lambda row: row[1]), ["time", "ticker"], orient="row"
    )
    table.write_csv(tmp_path / "all.csv")
    result = run_cli("bins", tmp_path / "all.csv", "--signal", "orders")
    expected = ["time", *(f"T{index}" for index in range(100, 164))]
    assert result.stdout.partition("\n")[0].split(",") == bin_events(table).columns == expected
    assert "64 most active" in result.stderr
