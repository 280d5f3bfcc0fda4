"""Reservations of a `ProcessPool`, whose workers start no process until they get a call."""

import pytest

from market_te.execution.executor import WorkerDiedError
from market_te.execution.process_pool import ProcessPool


def test_reservations_are_disjoint_and_limited_by_max_size():
    pool = ProcessPool(3)
    first, second = pool.reserve_workers(2), pool.reserve_workers(2)
    assert (len(first), len(second), len({*first, *second})) == (2, 1, 3)
    assert not pool.has_capacity()


def test_released_workers_are_reused():
    pool = ProcessPool(2)
    workers = pool.reserve_workers(2)
    pool.release_workers(workers)
    assert pool.has_capacity()
    assert pool.reserve_workers(2) == workers


def test_close_invalidates_reserved_workers():
    pool = ProcessPool()
    [worker] = pool.reserve_workers(1)
    pool.close()
    with pytest.raises(WorkerDiedError, match="shut down"):
        worker.submit_call(int)
