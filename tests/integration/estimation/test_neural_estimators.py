"""The estimators that use torch, through the public functions."""

import numpy as np
import pytest
import torch

from market_te import influence, transfer_entropy

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def test_tcn_learns_lag_product_that_granger_misses():
    source, noise = np.random.default_rng(1).normal(size=(2, 3120))
    target = np.roll(source, 5) * (0.5 + np.roll(source, 6)) + noise
    assert transfer_entropy(source, target, "granger").te < 0.1
    assert 0.25 < transfer_entropy(source, target, "tcn").te < 0.5 * np.log(2.25) + 0.03


def test_estimate_preserves_torch_rng_state_and_thread_count():
    rng_state, thread_count = torch.get_rng_state(), torch.get_num_threads()
    influence(np.random.default_rng(0).normal(size=(300, 2)), "tcn", lags=4)
    assert torch.equal(rng_state, torch.get_rng_state())
    assert torch.get_num_threads() == thread_count


@requires_cuda
@pytest.mark.parametrize("estimator", ["tcn", "nbeats", "itene"])
def test_cuda_result_matches_cpu(estimator):
    source, noise = np.random.default_rng(0).normal(size=(2, 3000))
    target = np.sin(2 * np.roll(source, 2)) + noise
    cpu_te, cuda_te = (
        transfer_entropy(source, target, estimator, 4, device=name).te for name in ("cpu", "cuda")
    )
    assert cuda_te == pytest.approx(cpu_te, abs=0.02)


@requires_cuda
def test_cuda_result_is_invariant_to_thread_count():
    noise = np.random.default_rng(0).normal(size=(1500, 12))
    values = noise + np.square(np.roll(noise, (2, 1), (0, 1)))
    serial_te, parallel_te = (
        influence(values, "tcn", 8, device="cuda", threads=count).te for count in (1, 4)
    )
    np.testing.assert_array_equal(serial_te, parallel_te)
