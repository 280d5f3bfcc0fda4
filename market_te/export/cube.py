"""Export of arrays of shape (window, source, target), as a NumPy `.npz` archive.

One window is in memory at a time.
"""

import json
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from market_te.core.array_types import FloatArray
from market_te.core.atomic_io import write_atomically
from market_te.estimation.fields import DIRECT_PREFIX, PAIR_FIELDS
from market_te.export.selection import RECORD_TIME_FIELDS, ExportSelection
from market_te.store import Store
from market_te.store.schema import MILLISECONDS_SUFFIX, WindowRecord

_DTYPE = "<f8"
# Edge table columns that become arrays, in the archive's order. Durations are given in ms only.
_COMMON_COLUMNS = (
    *(
        name + MILLISECONDS_SUFFIX if field.is_duration else name
        for name, field in PAIR_FIELDS.items()
        if field.in_array_export
    ),
    "twin",
)
# An export of the pairwise graph also has these, which relate it to the direct graph.
_PAIRWISE_ONLY_COLUMNS = (
    "via",
    *(DIRECT_PREFIX + name for name in ("te", "q_value", "lag_ms", "sign")),
)


def write_export(
    store: Store, selection: ExportSelection, records: list[WindowRecord], path: Path
) -> int:
    """Write one float64 array per field, and return the number of windows.

    A pair that was not estimated, or that `selection` filters out, is NaN. `via` and `twin` hold an
    index into the `tickers` array, or `len(tickers)` for the market.

    Args:
        store: The store to read.
        selection: The graph and the edge filters.
        records: The windows to write, all of one signal.
        path: An `.npz` file.
    """
    tickers = selection.list_tickers(store, records)
    columns = (*_COMMON_COLUMNS, *(() if selection.direct else _PAIRWISE_ONLY_COLUMNS))
    label_arrays = _build_label_arrays(store, selection, records, tickers)
    shape = (len(records), len(tickers), len(tickers))
    header = {"descr": _DTYPE, "fortran_order": False, "shape": shape}
    with ExitStack() as stack:
        file = stack.enter_context(write_atomically(path))
        # A zip archive is written one member at a time. Spooling each array to a temporary file
        # avoids reading every window once per array.
        spools = [stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _ in columns]
        for matrices in _iter_window_matrices(store, selection, records, tickers, columns):
            for spool, matrix in zip(spools, matrices, strict=True):
                spool.write(matrix.tobytes())
        archive = stack.enter_context(
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        )
        for name, array in label_arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
        for name, spool in zip(columns, spools, strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy_format.write_array_header_1_0(member, header)
                spool.seek(0)
                shutil.copyfileobj(spool, member)
    return len(records)


def _build_label_arrays(
    store: Store, selection: ExportSelection, records: list[WindowRecord], tickers: list[str]
) -> dict[str, NDArray[Any]]:
    """Return the arrays that label the axes, and the provenance as `about`."""
    return {
        "tickers": np.array(tickers),
        "sectors": np.array([store.manifest.sectors.get(ticker, "") for ticker in tickers]),
        "about": np.array(json.dumps(selection.build_provenance(store, records))),
    } | {
        name: np.array([getattr(record, name) for record in records], "datetime64[ns]")
        for name in RECORD_TIME_FIELDS
    }


def _iter_window_matrices(
    store: Store,
    selection: ExportSelection,
    records: list[WindowRecord],
    tickers: list[str],
    columns: Sequence[str],
) -> Iterator[FloatArray]:
    """Yield each window's `columns` as an array of shape (column, source, target)."""
    index_by_name = {"market": len(tickers)} | {name: index for index, name in enumerate(tickers)}
    names_as_indices = cs.string().replace_strict(index_by_name, return_dtype=pl.Int64)
    for record in records:
        edges = selection.load_edges(store, record).select("source", "target", *columns)
        source, target, *value_columns = edges.with_columns(names_as_indices)
        matrices = np.full((len(columns), len(tickers), len(tickers)), np.nan, _DTYPE)
        matrices[:, source, target] = [column.to_numpy() for column in value_columns]
        yield matrices
