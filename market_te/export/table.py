"""Export of the long edge table, as Parquet or CSV."""

import json
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import polars as pl

from market_te.core.atomic_io import write_atomically
from market_te.core.table_io import write_table
from market_te.export.selection import ExportSelection
from market_te.store import Store
from market_te.store.schema import METADATA_KEY, WindowRecord

_MAX_ROWS_PER_BATCH = 200_000


def write_export(
    store: Store, selection: ExportSelection, records: list[WindowRecord], path: Path
) -> int:
    """Write one row per selected edge of each window, and return the number of windows.

    Args:
        store: The store to read.
        selection: The graph and the edge filters.
        records: The windows to write.
        path: A `.parquet`, `.csv` or `.csv.gz` file.
    """
    provenance = selection.build_provenance(store, records)
    write_table_with_provenance(_iter_edge_batches(store, selection, records), path, provenance)
    return len(records)


def write_table_with_provenance(
    batches: Iterable[pl.DataFrame], path: Path, provenance: dict[str, Any]
) -> None:
    """Write the rows of `batches` to `path`, with `provenance` as JSON in its metadata.

    CSV has no metadata section that readers skip, so there it is written to `<path>.about.txt`.
    """
    provenance_json = json.dumps(provenance, indent=2)
    write_table(batches, path, {METADATA_KEY: provenance_json})
    if path.suffix.lower() != ".parquet":
        with write_atomically(path.with_name(f"{path.name}.about.txt")) as file:
            file.write(provenance_json.encode())


def _iter_edge_batches(
    store: Store, selection: ExportSelection, records: list[WindowRecord]
) -> Iterator[pl.DataFrame]:
    """Yield the edges of a few windows at a time, which bounds the memory used."""

    def load_annotated_edges(record: WindowRecord) -> pl.DataFrame:
        constants = {"unit": "nats", **record.model_dump(include={"basis", "estimator", "version"})}
        return selection.load_edges(store, record).with_columns(
            **{name: pl.lit(value) for name, value in constants.items()},
            seed=pl.lit(store.manifest.signals[record.signal].seed, pl.Int64),
        )

    windows_per_batch = max(_MAX_ROWS_PER_BATCH // len(store.manifest.tickers) ** 2, 1)
    for batch in batched(records, windows_per_batch, strict=False):
        yield pl.concat(map(load_annotated_edges, batch), rechunk=True)
