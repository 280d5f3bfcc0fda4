"""False discovery rate control."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from market_te.estimation.multiple_testing import compute_q_values


@given(st.lists(st.floats(0, 1), min_size=1, max_size=30))
def test_q_values_match_benjamini_hochberg_and_skip_nan(p_values):
    q_values = compute_q_values(np.array([*p_values, np.nan]))
    np.testing.assert_allclose(q_values[:-1], stats.false_discovery_control(p_values), atol=1e-12)
    assert np.isnan(q_values[-1])
