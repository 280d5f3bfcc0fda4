"""Estimates recover the simulated market's ground truth."""

import numpy as np
import polars as pl
import pytest

from market_te import bin_events, consistency, influence
from market_te.readers.simulation import SimulatedMarket


@pytest.mark.parametrize(("name", "minutes", "period"), [("orders", 5, 10), ("mid", 60, None)])
def test_direct_edges_are_recovered_in_each_regime(name, minutes, period):
    market = SimulatedMarket(32, 2 * minutes, seed=4, regime_minutes=minutes)
    all_bins = bin_events(pl.concat(market.generate_events()), name)
    is_faster = market.reaction_probabilities[:, None] > market.reaction_probabilities
    results = []
    for regime, bins in enumerate(all_bins.iter_slices(minutes * 60 * (period or 1))):
        assert 0.02 < (bins.drop("time").drop_nulls().to_numpy() != 0).mean() < 0.3
        results.append(result := influence(bins, "gbm", period=period))
        is_significant, lags = result.q_value < 0.05, market.generate_lag_matrix(regime)
        assert np.mean((is_significant & (result.lag == lags))[lags > 0]) > 0.8
        # News causes the other edges: many, at short lags, and strongest from fast to slow tickers.
        is_other = (lags == 0) & ~np.eye(32, dtype=bool)
        assert 0.04 < is_significant[is_other].mean() < 0.6
        long_lag_share = np.mean(result.lag[is_significant & is_other] > 4)
        assert long_lag_share * is_other[is_significant].mean() < 0.08
        fast_to_slow_te = result.te[is_other & is_faster].mean()
        assert fast_to_slow_te > 1.2 * result.te[is_other & ~is_faster].mean()
    assert consistency(*results).row < 0.6
