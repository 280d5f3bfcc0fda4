"""torch's device and thread count, and the transfer of arrays to a device."""

from collections.abc import Generator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from market_te.core.array_types import FloatArray
from market_te.core.errors import InputError
from market_te.execution.runtime import make_reference_counted


def select_device(name: str) -> torch.device:
    """Return the device `name`: "cpu", "cuda", "cuda:N", or "auto", which is the CPU.

    The networks are so small that a GPU is not known to be faster.

    Raises:
        InputError: If there is no such CUDA device.
    """
    device = torch.device("cpu" if name == "auto" else name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"torch finds no device {name!r}: the CUDA device count is "
            f'{torch.cuda.device_count()}. Use device="auto" or "cpu".'
        )
    return device


def to_tensor(values: FloatArray, device: torch.device) -> Tensor:
    """Copy `values` to a contiguous float32 tensor on `device`."""
    return torch.from_numpy(np.array(values, np.float32, order="C")).to(device)


@contextmanager
def limit_torch_threads() -> Generator[None]:
    """Run torch on one thread, and restore its thread count when the last such context exits.

    The setting is partly per process and partly per thread, so each entry sets it again.
    """
    with _restore_thread_count():
        torch.set_num_threads(1)
        yield


@make_reference_counted
@contextmanager
def _restore_thread_count() -> Generator[None]:
    thread_count = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
