"""Locality-sensitive hash codes, and the nearest-neighbour estimates that guide learned ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from market_te.estimation.learners import lsh


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("compute_codes", [lsh.compute_simhash_codes, lsh.learn_hash_codes])
def test_only_nearby_points_share_hash_codes(rng, compute_codes):
    points = rng.normal(size=(500, 10))
    codes = compute_codes(np.vstack([points, points + 0.01 * rng.normal(size=(500, 10))]), 15, rng)
    assert np.mean(codes[:500] == codes[500:]) > 0.9
    assert np.mean(codes[:500] == np.roll(codes[500:], 1)) < 0.02


def test_learned_codes_have_higher_entropy_than_random_codes(rng):
    points = rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 12))
    random_entropy, learned_entropy = (
        stats.entropy(np.unique_counts(compute_codes(points, 8, rng)).counts)
        for compute_codes in (lsh.compute_simhash_codes, lsh.learn_hash_codes)
    )
    assert learned_entropy > random_entropy + 0.3


def test_differential_entropy_matches_gaussian_closed_form(rng):
    points, other_points = rng.normal(size=(2, 2000, 2))
    scaled_entropy = lsh.estimate_differential_entropy(3 * other_points)
    difference = scaled_entropy - lsh.estimate_differential_entropy(points)
    assert difference == pytest.approx(2 * np.log(3), abs=0.1)


def test_kl_divergence_matches_gaussian_closed_form(rng):
    points, other_points = rng.normal(size=(2, 2000, 2))
    shifted = other_points + np.array([1, 0])
    assert lsh.estimate_kl_divergence(points, shifted) == pytest.approx(0.5, abs=0.12)


@given(st.lists(st.integers(0, 255), min_size=2, max_size=30))
def test_hash_bin_is_longest_shared_prefix(codes):
    order, starts, ends = lsh.find_hash_bins(np.array(codes), np.arange(len(codes)))
    for code, start, end in zip(codes, starts, ends, strict=True):
        prefix_bins = (
            [index for index, other in enumerate(codes) if other >> shift == code >> shift]
            for shift in range(9)
        )
        expected = next(members for members in prefix_bins if len(members) > 1)
        assert sorted(order[start:end]) == expected
