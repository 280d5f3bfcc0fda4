"""Shrinkage toward a window's structure, on simulated effects."""

from dataclasses import replace

import numpy as np
import pytest

from market_te.estimation.shrinkage.structure import EffectMatrices, shrink_effects

SIZE = 48
PAIR_MASK = ~np.eye(SIZE, dtype=bool)


def simulate_correlations(rng):
    """Return the correlations of tickers that each load on two of eight factors, with any sign."""
    loadings = np.zeros((SIZE, 8))
    for row in loadings:
        row[rng.choice(8, 2, replace=False)] = rng.choice([-0.5, 0.5], 2)
    return np.where(PAIR_MASK, loadings @ loadings.T, 1)


def measure_effects(rng, effect, correlations):
    """Add noise to `effect` that is correlated as the sources and the targets are."""
    root = np.linalg.cholesky(correlations)
    noise, noise_sample = root @ rng.normal(size=(2, SIZE, SIZE)) @ root.T
    return EffectMatrices(
        effect + noise, np.ones_like(noise), noise_sample, PAIR_MASK, correlations
    )


STRUCTURES = {
    "rank one": lambda rng, _: np.outer(*rng.uniform(0.5, 2.5, (2, SIZE))),
    "rank three": lambda rng, _: rng.normal(size=(SIZE, 3)) @ rng.normal(size=(3, SIZE)) * 2,
    "correlation": lambda rng, correlations: rng.uniform(5, 15, (SIZE, 1)) * correlations,
}


@pytest.mark.parametrize("structure", STRUCTURES)
def test_structure_removes_most_noise_and_variance_covers_the_rest(structure):
    rng = np.random.default_rng(0)
    correlations = simulate_correlations(rng)
    expected = STRUCTURES[structure](rng, correlations)
    shrunk = shrink_effects(measure_effects(rng, expected, correlations))
    squared_errors = np.square(shrunk.mean - expected)[PAIR_MASK]
    assert squared_errors.mean() < 0.45
    assert np.mean(squared_errors < 4 * shrunk.variance[PAIR_MASK]) > 0.93


@pytest.mark.parametrize("remainder_deviation", [0.5, 1, 3])
def test_share_of_the_remainder_follows_its_real_variance(remainder_deviation):
    rng = np.random.default_rng(1)
    expected = 1 + remainder_deviation * rng.normal(size=(SIZE, SIZE))
    matrices = measure_effects(rng, expected, np.eye(SIZE))
    shrunk = shrink_effects(matrices)
    share = np.polyfit(matrices.effect[PAIR_MASK], shrunk.mean[PAIR_MASK], 1)[0]
    assert share == pytest.approx(remainder_deviation**2 / (1 + remainder_deviation**2), abs=0.12)


def test_correlation_without_lagged_effects_gives_no_structure():
    rngs = map(np.random.default_rng, range(20))
    windows = (measure_effects(rng, 0, simulate_correlations(rng)) for rng in rngs)
    assert sum(shrink_effects(matrices).structured.any() for matrices in windows) <= 2


def test_estimate_rises_smoothly_with_one_pairs_effect():
    rng = np.random.default_rng(2)
    matrices = measure_effects(rng, np.full((SIZE, SIZE), 3.0), np.eye(SIZE))
    effects, estimates = np.arange(3, 12, 0.5), []
    for effect in effects:
        changed = matrices.effect.copy()
        changed[3, 7] = effect
        estimates.append(shrink_effects(replace(matrices, effect=changed)).mean[3, 7])
    steps = np.diff(estimates)
    assert steps.min() > 0
    assert steps.max() < 1
    assert np.max(effects - estimates) < 2.2


@pytest.mark.parametrize(("ticker_count", "edge_count"), [(9, 1), (9, 9), (24, 24)])
def test_strong_edges_of_a_sparse_graph_lend_nothing_to_other_pairs(ticker_count, edge_count):
    pair_mask, largest = ~np.eye(ticker_count, dtype=bool), []
    for rng in map(np.random.default_rng, range(10)):
        effect, noise_sample, correlations = rng.normal(size=(3, ticker_count, ticker_count))
        effect.flat[rng.choice(np.flatnonzero(pair_mask), edge_count, replace=False)] += 12
        correlations = np.where(pair_mask, (correlations + correlations.T) / 70, 1)
        matrices = EffectMatrices(
            effect, np.ones_like(effect), noise_sample, pair_mask, correlations
        )
        largest.append(np.abs(shrink_effects(matrices).structured).max())
    assert np.mean(largest) < 0.4
