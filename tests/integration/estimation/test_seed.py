"""A seed reproduces its result, and changes it for exactly the estimators that are randomized."""

import numpy as np
import pytest

from market_te import influence
from market_te.config.choices import ESTIMATORS

DETERMINISTIC_ESTIMATORS = {"granger", "ckde"}


def simulate_nonlinear_pair():
    """The coupling is nonlinear, so that a learner is used. Rounding makes ties to be broken."""
    source, noise = np.round(np.random.default_rng(3).normal(size=(2, 500)), 1)
    return np.c_[source, np.sin(2 * np.roll(source, 2)) + noise / 5]


def simulate_long_pair():
    """The target's tasks share a model, and have so many rows that it trains on a sample of them.

    Without augmentation, that sample and the choice of hyperparameters are all that trees draw.
    """
    source, target = np.random.default_rng(3).normal(size=(2, 24_000))
    for time in range(3, len(source)):
        target[time] += 0.2 * source[time - 2] + 0.06 * abs(target[time - 1])
    return np.c_[source, target]


def assert_seed_dependence(values, is_randomized, **options):
    first, repeated, other = (influence(values, lags=3, seed=seed, **options) for seed in (1, 1, 2))
    np.testing.assert_array_equal(repeated.te, first.te)
    np.testing.assert_array_equal(repeated.p_value, first.p_value)
    has_changed = not np.array_equal(other.te, first.te, equal_nan=True)
    assert has_changed == is_randomized


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_seed_repeats_result_and_changes_only_randomized_estimators(estimator):
    values = simulate_long_pair() if estimator == "gbm" else simulate_nonlinear_pair()
    assert_seed_dependence(values, estimator not in DETERMINISTIC_ESTIMATORS, estimator=estimator)


@pytest.mark.parametrize(
    ("estimator", "regularizer", "is_randomized"),
    [
        ("gbm", "none", False),
        ("gbm", "lsh-a", True),
        ("tcn", "none", True),
        ("nbeats", "none", True),
    ],
)
def test_seed_changes_paper_recipe_only_through_perturbations_and_initial_weights(
    estimator, regularizer, is_randomized
):
    options = {"estimator": estimator, "recipe": "paper", "regularizer": regularizer}
    assert_seed_dependence(simulate_nonlinear_pair(), is_randomized, **options)
