"""Top-k consistency between estimated windows."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from market_te import consistency, influence, open_store
from market_te.analysis.null_consistency import simulate_null_consistency


def test_consistency_table_has_doubling_gaps(analyze_run):
    store = open_store(analyze_run[0])
    end = store.windows()["window_end"][-1]
    table = store.consistency("orders").filter(pl.col("window_end") == end)
    assert table["gap"].dt.total_seconds().to_list() == [30, 60, 120, 240, 480]
    assert table["overlap"].to_list() == pytest.approx([0.9, 0.8, 0.6, 0.2, 0])
    earlier = store.influence("orders", end - timedelta(minutes=8))
    expected = consistency(earlier, store.influence("orders"))
    row, column, chance, k = table.select("row", "column", "chance", "k").row(-1)
    assert (row, column, chance) == (expected.row, expected.column, expected.chance)
    assert k == 2


@pytest.mark.parametrize("shift", [300, 1200])
def test_null_consistency_matches_estimates_of_independent_tickers(shift):
    counts = np.random.default_rng(0).poisson(1.0, (3120 + shift, 32))
    scores = consistency(influence(counts[:3120]), influence(counts[shift:]))
    assert simulate_null_consistency(32, 1 - shift / 3000) == pytest.approx(scores.row, abs=0.06)
