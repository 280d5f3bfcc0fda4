"""How commands handle invalid arguments, coarse timestamps and sector files."""

from pathlib import Path

import polars as pl
import pytest

from market_te import open_store, read_events
from market_te.readers.simulation import SimulatedMarket
from tests.support.commands import run_cli
from tests.support.market_data import make_events

TAQ_CONFIG = Path(__file__).parents[3] / "configs" / "taq.toml"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("analyze nowhere.csv", "nowhere.csv: no such file"),
        ("analyze short.csv", "Too little data for orders"),
        ("analyze short.csv --signal mids", "Did you mean 'mid'"),
        ("analyze short.csv --step soon", "not a duration"),
        ("analyze short.csv --store .", "is not a store, and is not empty"),
        ("bins short.csv --signal orders --out short.csv", "would overwrite"),
        ("simulate --out x.xlsx", "must end in"),
        ("simulate --out x.csv --tickers 5000", "less than or equal to 3000"),
        ("run nowhere.toml", "no config file"),
        ("dashboard", "no store at"),
    ],
)
def test_input_error_prints_message_and_writes_no_file(tmp_path, command, message):
    make_events((0, "A", "order"), (0.01, "B", "order")).write_csv(tmp_path / "short.csv")
    result = run_cli(*command.split(), cwd=tmp_path, status=2)
    assert message in result.stderr.splitlines()[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["short.csv"]


def test_coarse_timestamps_widen_default_bin_and_reject_explicit_bin(events_file, tmp_path):
    coarse = pl.read_parquet(events_file).with_columns(pl.col("time").dt.truncate("1s"))
    coarse.write_parquet(tmp_path / "coarse.parquet")
    for command in ("analyze", "bins"):
        arguments = (command, "coarse.parquet", "--signal", "orders")
        assert "1s" in run_cli(*arguments, cwd=tmp_path).stderr
        result = run_cli(*arguments, "--bin", "100ms", cwd=tmp_path, status=2)
        assert "too coarse for bins of 100ms" in result.stderr


def test_taq_config_replays_whole_second_quotes_with_sector_file(tmp_path):
    (directory := tmp_path / "day").mkdir()
    market = SimulatedMarket(4, 36)
    quotes = pl.concat(market.generate_events()).filter(event="quote")
    quotes = quotes.with_columns(pl.col("time").dt.truncate("1s"))
    quotes.write_parquet(directory / "quotes.parquet")
    sectors = dict(zip(market.tickers, "AABB", strict=True))
    lines = ["Sector;Ticker", *(f"{sector};{ticker}" for ticker, sector in sectors.items())]
    (directory / "sectors.csv").write_text("\n".join(lines))
    store_path = tmp_path / "store"
    run_cli("run", TAQ_CONFIG, directory, "--store", store_path, "--port", 0, "--exit-when-done")
    store = open_store(store_path)
    assert store.manifest.sectors == sectors
    assert [len(store.list_window_ends(name)) for name in ("mid", "orders")] == [1, 2]


def test_price_file_named_sectors_is_read_as_events(tmp_path):
    rows = ["time,ticker,sector,price", *(f"2024-01-02T15:00:0{n}Z,XL{n},A,{n}1" for n in (1, 2))]
    (tmp_path / "sectors.csv").write_text("\n".join(rows))
    assert read_events(tmp_path)["price"].to_list() == [11, 21]
