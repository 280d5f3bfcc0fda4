"""The effect of the regularizers' options on an estimate."""

import numpy as np
import pytest

from market_te import influence


def simulate_nonlinear_pair(rng):
    source, target = rng.normal(size=(2, 2000))
    for time in range(2, 2000):
        autoregression = 2 * np.sin(2 * target[time - 1]) * np.sign(target[time - 2])
        target[time] += autoregression + source[time - 3] ** 2
    return np.c_[source, target]


@pytest.mark.parametrize(
    "option",
    [
        {"regularizer": "none"},
        {"bits": 3},
        {"alpha": 5},
        {"perturbations": 9},
        {"hashing": "learned"},
    ],
)
def test_each_option_changes_estimate(option):
    values = simulate_nonlinear_pair(np.random.default_rng(0))
    default_te = influence(values, "tcn", 4).te[0, 1]
    changed_te = influence(values, "tcn", 4, **option).te[0, 1]
    assert default_te != changed_te
    assert default_te == pytest.approx(changed_te, rel=0.5)


def test_large_penalty_lowers_gbm_estimate():
    """There are few hyperparameter sets, so on a single pair both penalties may choose the same."""
    rng = np.random.default_rng(0)
    pairs = [simulate_nonlinear_pair(rng) for _ in range(5)]
    unpenalized_te, penalized_te = (
        sum(influence(values, "gbm", 4, penalty=penalty).te[0, 1] for values in pairs)
        for penalty in (0, 1000)
    )
    assert 0.5 * unpenalized_te < penalized_te < unpenalized_te
