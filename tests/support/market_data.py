"""Small event tables and data files for tests."""

import zipfile
from datetime import UTC, datetime

import polars as pl

SECOND = 10**9
# 09:30 in New York, on a trading day.
OPEN_NS = int(datetime(2024, 1, 2, 14, 30, tzinfo=UTC).timestamp()) * SECOND


def make_events(*rows):
    """Build an event table from `rows`.

    A row is (seconds after `OPEN_NS`, ticker, event), optionally followed by bid, ask, price, id.
    """
    schema = {"time": pl.Int64, "ticker": str, "event": str}
    schema |= {"bid": float, "ask": float, "price": float, "id": str}
    padded_rows = [
        (OPEN_NS + round(row[0] * SECOND), *row[1:], *[None] * (len(schema) - len(row)))
        for row in rows
    ]
    return pl.DataFrame(padded_rows, schema=schema, orient="row")


def drop_trailing_silence(bins):
    """Return the frame `bins` with nulls after its last nonzero row, as a window treats it."""
    is_active = bins.drop("time").select(pl.any_horizontal(pl.all() != 0)).to_series()
    return bins.with_columns(
        pl.when(pl.int_range(pl.len()) <= is_active.arg_true()[-1]).then(pl.exclude("time"))
    )


def write_lean_archive(root, resolution, ticker, name, rows):
    """Write the CSV lines `rows` to `name`.zip in LEAN's directory layout under `root`."""
    path = root / "equity" / "usa" / resolution / ticker / f"{name}.zip"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.csv", "\n".join(rows))
    return path
