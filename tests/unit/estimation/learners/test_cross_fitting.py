"""Early stopping."""

from types import SimpleNamespace

import pytest

from market_te.estimation.learners.cross_fitting import train_with_early_stopping


@pytest.mark.parametrize(
    ("scores", "expected_stage_count", "expected_score"),
    [
        ([0.001, 0.5, 0.6, 0.7], 1, 0.001),  # 1 nat over 1,000 rows is not significant
        ([0.1, 0.2, 0.15, 0.7], 3, 0.2),
        ([0.1, 0.2, 0.3, 0.4], 4, 0.4),
    ],
)
def test_early_stopping_returns_best_checkpoint(scores, expected_stage_count, expected_score):
    trained_stages = []

    def train_stage(stage):
        trained_stages.append(stage)
        return SimpleNamespace(score=scores[stage])

    assert train_with_early_stopping(range(4), 1000, train_stage).score == expected_score
    assert len(trained_stages) == expected_stage_count
