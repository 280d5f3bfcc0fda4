"""The number of usable cores, and the default number of workers."""

import loky
import pytest

from market_te.core import cpu
from market_te.core.cpu import count_available_cores


def test_core_count_respects_cpu_quota(monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: 1)
    assert count_available_cores.__wrapped__() == 1


@pytest.mark.parametrize(("core_count", "expected"), [(1, 1), (3, 3), (64, 4)])
def test_default_worker_count_is_core_count_up_to_four(core_count, expected, monkeypatch):
    monkeypatch.setattr(cpu, "count_available_cores", lambda: core_count)
    assert cpu.get_default_worker_count() == expected
