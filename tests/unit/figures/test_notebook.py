"""The figure objects that `plot` methods return."""

import numpy as np
import polars as pl

from market_te.figures import plot_influence, plot_rolling_connectedness
from tests.support.chain_graph import estimate_chain


def test_plot_influence_colors_only_significant_edges():
    chain = estimate_chain()
    value_layer = plot_influence(chain).data[0]
    assert value_layer.x == value_layer.y == chain.tickers
    np.testing.assert_array_equal(np.isfinite(value_layer.z), chain.q_value <= 0.05)


def test_plot_rolling_connectedness_accepts_row_numbers_as_times():
    table = pl.DataFrame({"time": [100, 200], "connectedness": [0.1, 0.2]})
    figure = plot_rolling_connectedness(table)
    assert figure.data[0].x == (100, 200)
    assert figure.layout.xaxis.type == "-"
