"""The selection of torch's device."""

import pytest
import torch

from market_te.estimation.learners.neural.torch_runtime import select_device


@pytest.mark.parametrize("has_cuda", [False, True])
def test_auto_device_selects_the_cpu(monkeypatch, has_cuda):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(has_cuda))
    assert select_device("auto").type == "cpu"
