"""The same simulated events in each vendor's file format, for `ingest.py`."""

import gzip
import zipfile
from datetime import date
from types import SimpleNamespace

import databento_dbn as dbn
import polars as pl

from market_te.readers.formats.base import get_new_york_midnight_ns
from market_te.readers.simulation import SimulatedMarket

_TIME_OF_DAY_NS = pl.col("ns") - get_new_york_midnight_ns("2024-01-02")
# LOBSTER and Lean store prices in ten-thousandths of a dollar.
_INTEGER_PRICES = (pl.col("bid", "ask") * 10_000).round().cast(int)


def write_all_formats(directory, minutes):
    """Write `minutes` of 16 tickers under `directory`. Return the paths by format, and the rows."""
    events = pl.concat(SimulatedMarket(16, minutes, 16).generate_events())
    events = events.drop("price", "id", "stream").with_columns(
        pl.col("bid", "ask").fill_null(strategy="forward").fill_null(50.0),
        ns=pl.col("time").to_physical(),
        ticker=pl.col("ticker").str.slice(4),
    )
    paths = _write_plain_tables(events.drop("ns"), directory) | _write_vendor_csvs(
        events, directory
    )
    paths["LOBSTER"] = _write_lobster(events, directory / "lobster")
    paths["Lean"] = _write_lean(events, directory / "equity/usa/tick")
    paths["DBN"] = _write_dbn(events, directory / "events.dbn")
    return paths, len(events)


def _write_plain_tables(events, directory):
    paths = {
        "CSV": directory / "events.csv",
        "CSV, gzipped": directory / "events.csv.gz",
        "CSV, in files of 300 rows": directory / "small",
        "Parquet": directory / "events.parquet",
    }
    events.write_csv(paths["CSV"])
    events.write_parquet(paths["Parquet"])
    paths["CSV, gzipped"].write_bytes(gzip.compress(paths["CSV"].read_bytes(), 1))
    (directory / "small").mkdir()
    for index, part in enumerate(events.iter_slices(300)):
        part.write_csv(directory / "small" / f"{index:05}.csv")
    return paths


def _write_vendor_csvs(events, directory):
    local_time = pl.col("time").dt.convert_time_zone("America/New_York")
    prices = {"bid_price": "bid", "ask_price": "ask"}
    tables = {
        "Tardis": events.select(
            exchange=pl.lit("x"),
            symbol="ticker",
            timestamp=pl.col("ns") // 1000,
            local_timestamp=0,
            **prices,
        ),
        "Polygon": events.select("ticker", sip_timestamp="ns", **prices),
        "TAQ": events.select(
            date=local_time.dt.strftime("%Y%m%d"),
            time_m=local_time.dt.strftime("%H:%M:%S%.9f"),
            sym_root="ticker",
            best_bid="bid",
            best_ask="ask",
        ),
    }
    for name, table in tables.items():
        table.write_csv(directory / f"{name}.csv")
    return {name: directory / f"{name}.csv" for name in tables}


def _write_lobster(events, directory):
    directory.mkdir()
    for (ticker,), rows in events.with_columns(_INTEGER_PRICES).group_by("ticker"):
        stem = f"{directory}/{ticker}_2024-01-02_34200000_57600000"
        messages = rows.select(_TIME_OF_DAY_NS / 1e9, type=1, id=1, size=1, price="bid", side=1)
        messages.write_csv(f"{stem}_message_1.csv", include_header=False)
        book = rows.select("ask", ask_size=1, bid="bid", bid_size=1)
        book.write_csv(f"{stem}_orderbook_1.csv", include_header=False)
    return directory


def _write_lean(events, directory):
    flags = {"venue": 0, "condition": 0, "suspicious": 0}
    for (ticker,), rows in events.with_columns(_INTEGER_PRICES).group_by("ticker"):
        ticks = rows.select(
            _TIME_OF_DAY_NS // 10**6, "bid", bid_size=1, ask="ask", ask_size=1, **flags
        )
        (directory / ticker).mkdir(parents=True)
        path = directory / ticker / "20240102_quote.zip"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("quote.csv", ticks.write_csv(include_header=False))
    return directory


def _write_dbn(events, path):
    dates = {"start_date": date(2024, 1, 2), "end_date": date(2024, 1, 3)}
    mappings = [
        SimpleNamespace(raw_symbol=ticker, intervals=[SimpleNamespace(**dates, symbol=str(index))])
        for index, ticker in enumerate(events["ticker"].unique().sort(), 1)
    ]
    types = dbn.SType.RAW_SYMBOL, dbn.SType.INSTRUMENT_ID, dbn.Schema.MBO
    header = dbn.Metadata("XNAS.ITCH", 0, *types, mappings=mappings)
    orders = (
        dbn.MBOMsg(1, instrument_id, ns, 7, 10**10, 1, dbn.Action.ADD, dbn.Side.BID, ns, 128)
        for instrument_id, ns in events.select(pl.col("ticker").rank("dense"), "ns").iter_rows()
    )
    path.write_bytes(header.encode() + b"".join(map(bytes, orders)))
    return path
