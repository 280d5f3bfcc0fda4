"""Plotly figures shared by the dashboard, the HTML reports and notebooks.

The functions return Plotly's dictionary form, which `plotly.graph_objects.Figure(...)` converts to
a figure object. Only `plot_influence` and `plot_rolling_connectedness` return the object itself.

The names in `__all__` and their parameters are public API.
"""

from market_te.figures.charts import comparison, connectedness, skill
from market_te.figures.consistency import consistency_by_gap, consistency_over_time
from market_te.figures.grid import METRICS
from market_te.figures.layout import Figure
from market_te.figures.matrix import heatmap
from market_te.figures.network_diagram import network
from market_te.figures.notebook import plot_influence, plot_rolling_connectedness
from market_te.figures.pair_detail import pair
from market_te.figures.theme import DARK, LIGHT, Theme
from market_te.figures.ticker_detail import ticker

__all__ = [
    "DARK",
    "LIGHT",
    "METRICS",
    "Figure",
    "Theme",
    "comparison",
    "connectedness",
    "consistency_by_gap",
    "consistency_over_time",
    "heatmap",
    "network",
    "pair",
    "plot_influence",
    "plot_rolling_connectedness",
    "skill",
    "ticker",
]
