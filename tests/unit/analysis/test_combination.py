"""The combination of disjoint blocks' estimates."""

import numpy as np
import pytest
from scipy import stats

from market_te import Influence
from market_te.analysis.combination import combine_estimates
from market_te.estimation.fields import Pooling, get_pooled_fields


def build_block(row_count, **values):
    """Build a block's result in which both pairs of A and B have `values`."""
    return Influence.from_cells(("A", "B"), ([0, 1], [1, 0]), values, {}).with_row_count(row_count)


def test_fields_are_combined_by_their_pooling_rules():
    blocks = [
        build_block(100, te=0.1, p_value=0.01, standard_error=0.02, lag=3, modelled=True),
        build_block(300, te=0.3, p_value=0.001, standard_error=0.01, lag=5, modelled=False),
    ]
    combined = combine_estimates(blocks, ("A", "B"))
    pair = combined["A", "B"]
    assert pair.te == pytest.approx(0.25)
    assert pair.standard_error == pytest.approx(np.hypot(100 * 0.02, 300 * 0.01) / 400)
    assert pair.p_value == pytest.approx(stats.combine_pvalues([0.01, 0.001]).pvalue)
    assert pair.lag == 5
    assert pair.modelled
    assert combined.rows == 300
    assert np.isnan(combined.te[0, 0])


def test_every_recomputed_field_has_formula():
    block = build_block(100, te=0.1, p_value=0.01, standard_error=0.02)
    pair = combine_estimates([block, block], ("A", "B"))["A", "B"]
    for name in get_pooled_fields(Pooling.RECOMPUTED):
        assert np.isfinite(getattr(pair, name)), name


def test_fewer_than_two_blocks_are_not_combined():
    block = build_block(100, te=0.1, p_value=0.01)
    assert combine_estimates([block], ("A", "B")) is block
    assert combine_estimates([], ("A", "B")) is None
