"""The simulated market's graph and determinism."""

import polars as pl

from market_te.readers.simulation import SimulatedMarket


def test_graph_has_degree_eight_and_no_reciprocal_edges():
    edges = SimulatedMarket().generate_lag_matrix(0) > 0
    assert set(edges.sum(axis=0)) == set(edges.sum(axis=1)) == {8}
    assert not (edges & edges.T).any()


def test_seed_determines_events():
    first, repeated, other = (
        pl.concat(SimulatedMarket(4, 1, seed).generate_events()) for seed in (1, 1, 2)
    )
    assert first.equals(repeated)
    assert not first.equals(other)
