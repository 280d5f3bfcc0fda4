"""The values and hover text of a heatmap."""

import numpy as np
import pytest

from market_te.figures.descriptions import describe_pair
from market_te.figures.grid import SectorGrid, TickerGrid
from tests.support.chain_graph import estimate_chain


def test_net_flow_hover_shows_leading_edge():
    grid = TickerGrid(estimate_chain(), "net", range(4))
    assert grid.visible_values[1, 0] == -grid.visible_values[0, 1] < 0
    expected = describe_pair(estimate_chain(), 0, 1)
    assert grid.describe_cell(1, 0)[1:] == grid.describe_cell(0, 1)[1:] == expected


def test_change_metric_shows_only_significant_differences():
    unchanged = TickerGrid(estimate_chain(), "change", range(4), earlier=estimate_chain(1))
    assert np.isnan(unchanged.visible_values).all()
    changed = TickerGrid(estimate_chain(), "change", range(4), earlier=estimate_chain(1, 0))
    # D now depends on A, and so it also predicts C.
    assert np.argwhere(changed.visible_values > 0).tolist() == [[0, 3], [3, 2]]


def test_direct_grid_shows_only_direct_edges():
    grid = TickerGrid(estimate_chain(), "te", range(4), direct=True)
    assert np.argwhere(grid.visible_values > 0).tolist() == [[0, 1], [0, 3], [1, 2]]


def test_sector_grid_averages_pairs_with_hidden_ones_as_zero():
    chain = estimate_chain()
    ticker_grid = TickerGrid(chain, "te", range(4), direct=True)
    grid = SectorGrid(ticker_grid, {"A": "X", "B": "Y", "C": "Y"})
    assert grid.names == ["X", "Y", "(no sector)"]
    assert grid.visible_values[0, 1] == pytest.approx(chain.direct.te[0, 1] / 2)
    assert grid.describe_cell(0, 1)[0] == "1 of 2 pairs are significant."
