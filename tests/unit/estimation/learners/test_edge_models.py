"""The standard error of a modelled edge."""

import numpy as np
import pytest
from scipy import signal

from market_te.estimation.learners.edge_models import compute_batch_means_error


@pytest.mark.parametrize("autocorrelation", [0, 0.9])
def test_batch_means_error_matches_ar1_closed_form(autocorrelation):
    noise = np.random.default_rng(0).normal(size=(100, 6400))
    errors = map(compute_batch_means_error, signal.lfilter([1], [1, -autocorrelation], noise))
    expected = 1 / (1 - autocorrelation) / np.sqrt(6400)
    assert np.mean(list(errors)) == pytest.approx(expected, rel=0.1)
