"""Figure objects for notebooks: the implementations of `Influence.plot` and `Rolling.plot`.

Plotly is imported on first use, because the other figure functions do not need it.
"""

from typing import TYPE_CHECKING

import polars as pl

from market_te.estimation.result import Influence
from market_te.figures.charts import connectedness
from market_te.figures.matrix import heatmap

if TYPE_CHECKING:
    import plotly.graph_objects as go


def plot_influence(influence: Influence) -> go.Figure:
    """Plot the heatmap of `influence`'s significant edges, with a height that fits its tickers."""
    import plotly.graph_objects as go

    height_px = min(300 + 10 * len(influence.tickers), 1000)
    return go.Figure(heatmap(influence)).update_layout(height=height_px)


def plot_rolling_connectedness(table: pl.DataFrame) -> go.Figure:
    """Plot `table`'s `connectedness` column, in nats per ticker, against its `time` column.

    Plotly infers the axis type, because `time` holds row numbers if the data had no timestamps.
    """
    import plotly.graph_objects as go

    return go.Figure(connectedness(table)).update_xaxes(type="-")
