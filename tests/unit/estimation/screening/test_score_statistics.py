"""The container of score statistics."""

import numpy as np

from market_te.estimation.screening.hypotheses import HypothesisFamily
from market_te.estimation.screening.score_statistics import ScoreStatistics


def test_replace_pairs_leaves_the_original_unchanged():
    hypotheses = HypothesisFamily(4)
    original = ScoreStatistics.create_empty(hypotheses, 2, 3)
    update = ScoreStatistics.create_empty(hypotheses, 1)
    update.z[:], update.lag[:], update.effects[:] = 5, 4, 3
    replaced = original.replace_pairs(([1], [2]), update)
    assert replaced.z[..., 0].tolist() == [[0, 0, 0], [0, 0, 5]]
    assert replaced.lag[..., 0].tolist() == [[1, 1, 1], [1, 1, 4]]
    assert replaced.effects[..., 0, 0].tolist() == [[0, 0, 0], [0, 0, 3]]
    assert not original.z.any()
    assert np.all(original.lag == 1)
