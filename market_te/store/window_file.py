"""Convert a window's result to the rows of its file, and back."""

from typing import NamedTuple

import numpy as np
import polars as pl

from market_te.core.array_types import FloatArray, IntArray
from market_te.core.time import MILLISECOND
from market_te.estimation.fields import DIRECT_FIELDS, DIRECT_PREFIX, PAIR_FIELDS
from market_te.estimation.result import Influence
from market_te.store.schema import EDGE_SCHEMA, MILLISECONDS_SUFFIX, WindowRecord

# The columns that count bins, and are stored in milliseconds too.
_DURATION_COLUMNS = [name for name in EDGE_SCHEMA if name + MILLISECONDS_SUFFIX in EDGE_SCHEMA]


def build_edge_table(result: Influence, record: WindowRecord, bin_ns: int) -> pl.DataFrame:
    """Build a window's table of `EDGE_SCHEMA`, with a row per estimated pair, strongest first.

    Args:
        result: The window's estimates.
        record: The window's record, which supplies the signal's name and the times.
        bin_ns: The length of a bin.
    """
    window_keys = record.model_dump(include=set(EDGE_SCHEMA))
    durations_ms = pl.col(_DURATION_COLUMNS) * bin_ns // MILLISECOND
    edges = result.edges(max_q=None).with_columns(
        durations_ms.name.suffix(MILLISECONDS_SUFFIX),
        **{name: pl.lit(value) for name, value in window_keys.items()},
    )
    return edges.select(list(EDGE_SCHEMA)).cast(EDGE_SCHEMA)


class WindowFile(NamedTuple):
    """The verified file of a finished window. Its `edges` are decoded only when they are read."""

    record: WindowRecord
    tickers: list[str]
    edges: pl.LazyFrame

    def read_influence(self) -> Influence:
        """Read all of the window's matrices."""
        record, tickers = self.record, self.tickers
        direct_fields = DIRECT_FIELDS if record.direct_edges is not None else ()
        cells, table = self._read_columns(
            *PAIR_FIELDS, *(DIRECT_PREFIX + name for name in direct_fields)
        )
        values = {name: table[name].to_numpy() for name in PAIR_FIELDS}
        direct = None
        if direct_fields:
            direct_values = {name: table[DIRECT_PREFIX + name].to_numpy() for name in direct_fields}
            direct_values["via"] = np.array(None)  # the direct graph has no indirect routes
            direct = Influence.from_cells(tickers, cells, values | direct_values, record.left_out)
        result = Influence.from_cells(tickers, cells, values, record.left_out, direct)
        return result.with_row_count(record.rows or 0)

    def read_matrices(self, *columns: str) -> FloatArray:
        """Read numeric `columns` as a (column, source, target) array, with NaN for absent pairs."""
        cells, table = self._read_columns(*columns)
        matrices = np.full((len(columns), len(self.tickers), len(self.tickers)), np.nan)
        matrices[:, *cells] = table.select(columns).to_numpy().T
        return matrices

    def _read_columns(self, *columns: str) -> tuple[tuple[IntArray, IntArray], pl.DataFrame]:
        """Return each row's source and target indices, and a table that has `columns`."""
        indices = pl.col("source", "target").cast(pl.Enum(self.tickers)).to_physical()
        table = self.edges.select(indices, *columns).collect()
        return (table["source"].to_numpy(), table["target"].to_numpy()), table
