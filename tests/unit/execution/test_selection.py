"""Which executor `select_executor` chooses, where that starts no process."""

import multiprocessing
import sys
import threading

import pytest

from market_te import InputError
from market_te.execution.inline import InlineExecutor
from market_te.execution.selection import select_executor
from market_te.execution.threads import ThreadExecutor


def test_one_worker_runs_in_calling_thread():
    with select_executor(1) as executor:
        assert executor.run(threading.get_ident) == threading.get_ident()


def test_thread_executor_runs_tasks_concurrently():
    barrier = threading.Barrier(3, timeout=30)
    with select_executor(3, use_threads=True) as executor:
        assert sorted(executor.map(lambda _: barrier.wait(), range(3))) == [0, 1, 2]


def test_callers_executor_is_used_and_left_open():
    threads = ThreadExecutor(1)
    with select_executor(4, cluster=threads) as executor:
        assert executor is threads
    assert threads.run(int) == 0
    threads.close()


def test_invalid_cluster_is_rejected():
    with pytest.raises(InputError, match=r"cluster must be .*, not 4"), select_executor(cluster=4):
        pass


def test_busy_shared_pool_selects_inline(process_pool):
    workers = process_pool.reserve_workers(1)
    try:
        with select_executor(2) as executor:
            assert isinstance(executor, InlineExecutor)
    finally:
        process_pool.release_workers(workers)


def test_multiprocessing_worker_selects_inline(monkeypatch):
    monkeypatch.setattr(multiprocessing, "parent_process", multiprocessing.current_process)
    with select_executor(2) as executor:
        assert isinstance(executor, InlineExecutor)


def test_frozen_application_selects_inline(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with select_executor(2) as executor:
        assert isinstance(executor, InlineExecutor)
