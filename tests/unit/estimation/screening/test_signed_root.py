"""Signed root statistics."""

import numpy as np
from scipy import special

from market_te.estimation.screening.signed_root import compute_joint_roots, convert_to_normal


def test_joint_z_of_three_tests_has_chi_squared_tail():
    sums, ones = 3 * np.random.default_rng(0).normal(size=(3, 50)), np.ones((3, 50))
    z = convert_to_normal(compute_joint_roots(sums, ones, ones, is_count=False), len(sums))
    expected = special.chdtrc(3, np.square(sums).sum(axis=0))
    np.testing.assert_allclose(2 * special.ndtr(-np.abs(z)), expected, rtol=1e-6)
