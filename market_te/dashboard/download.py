"""The displayed matrix as a CSV download."""

import io

import polars as pl

from market_te.core.table_io import write_csv
from market_te.core.time import to_datetime
from market_te.dashboard.panels import build_caption_parts
from market_te.dashboard.view_state import ViewState
from market_te.figures import METRICS


def build_matrix_csv(state: ViewState, rows: slice, columns: slice) -> tuple[str, bytes]:
    """Return the file name and the content of the download.

    A cell that is not colored is empty. The corner cell names the signal, time, unit and filter.

    Args:
        state: The displayed view.
        rows: The zoomed range of the matrix's rows, in display order.
        columns: The zoomed range of its columns.
    """
    grid, metric = state.build_grid(), state.query.metric
    edge_kind = "direct edges" if state.direct else "edges"
    corner_parts = [
        f"{state.signal_name}: {state.view.manifest.describe_signal(state.signal_name)}",
        *build_caption_parts(state),
        METRICS[metric] + (", mean of a sector's pairs" if state.is_sector_level else ""),
        "all pairs" if grid.show_all_pairs else f"{edge_kind} at q ≤ 0.05",
        "source \\ target",
    ]
    values = grid.visible_values[rows, columns]
    table = pl.DataFrame(values, grid.names[columns], orient="row", nan_to_null=True)
    table.insert_column(0, pl.Series(" · ".join(corner_parts), grid.names[rows]))
    buffer = io.BytesIO()
    write_csv([table], buffer)
    timestamp = f"{to_datetime(state.end_ns):%Y%m%dT%H%M%SZ}"
    return f"{state.signal_name}-{metric}-{timestamp}.csv", buffer.getvalue()
