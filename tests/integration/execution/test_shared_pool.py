"""The worker processes of library calls: their results, their lifetime and their failures."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import psutil
import pytest
from polars.testing import assert_frame_equal

from market_te import influence, open_store, rolling
from market_te.analysis import consistency_table, validation
from market_te.estimation.pipeline import dispatch
from market_te.execution import process_pool as process_pool_module
from market_te.execution.selection import select_executor
from tests.support.commands import run_cli
from tests.support.polling import wait_until
from tests.support.processes import have_exited, list_worker_processes

NOISE = np.random.default_rng(0).poisson(1.0, (600, 12))
VALUES = NOISE + np.roll(NOISE, (2, 1), (0, 1))


@pytest.fixture(autouse=True)
def blocking_worker_start(process_pool, monkeypatch):
    """No worker is running, and even a small estimate waits for one."""
    monkeypatch.setattr(dispatch, "_MIN_VALUES_FOR_PROCESSES", 0)


def estimate_edges(**options):
    """Return all pairs of `VALUES`, estimated with `options`."""
    return influence(VALUES, lags=3, **options).edges(None)


def list_workers():
    """Return the worker processes of this process."""
    return list_worker_processes(psutil.Process())


def test_default_influence_reuses_worker_and_equals_single_core_result(capfd, caplog):
    expected = estimate_edges(threads=1)
    assert not list_workers()
    assert_frame_equal(estimate_edges(), expected, check_exact=True)
    [worker] = list_workers()
    cpu_seconds = sum(worker.cpu_times())
    assert_frame_equal(estimate_edges(), expected, check_exact=True)
    assert sum(worker.cpu_times()) > cpu_seconds
    assert not capfd.readouterr().err
    assert not caplog.text


def test_default_rolling_uses_worker_and_equals_single_core_result():
    expected = rolling(VALUES, 300, lags=3, threads=1).edges(None)
    assert not list_workers()
    assert_frame_equal(rolling(VALUES, 300, lags=3).edges(None), expected, check_exact=True)
    assert list_workers()


def test_dead_worker_is_replaced_and_idle_worker_exits(process_pool, monkeypatch, capfd, caplog):
    expected = estimate_edges()
    [worker] = list_workers()
    worker.kill()
    assert_frame_equal(estimate_edges(), expected, check_exact=True)
    assert "ended abruptly (killed by signal 9)" in caplog.text
    monkeypatch.setattr(process_pool, "idle_timeout_seconds", 0.5)
    assert_frame_equal(estimate_edges(), expected, check_exact=True)
    [replacement] = list_workers()
    wait_until(lambda: have_exited([replacement]))
    assert not capfd.readouterr().err


def test_spawn_failure_is_logged_once_and_falls_back_to_one_core(monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", os.devnull)
    expected = estimate_edges(threads=1)
    for _ in range(2):
        assert_frame_equal(estimate_edges(), expected, check_exact=True)
    [message] = caplog.messages
    assert f"could not be started: [Errno 13] Permission denied: '{os.devnull}'" in message


@pytest.mark.parametrize("module_name", ["numpy", "lightgbm"])
def test_worker_import_error_is_logged_with_traceback(module_name, tmp_path, monkeypatch, caplog):
    """A worker imports numpy to start, and LightGBM only to preload the estimator."""
    expected = estimate_edges(threads=1)
    broken_module = tmp_path / f"{module_name}.py"
    broken_module.write_text("raise ImportError('libmissing.so was not found')")
    monkeypatch.syspath_prepend(tmp_path)
    assert_frame_equal(estimate_edges(), expected, check_exact=True)
    assert "ImportError: libmissing.so was not found" in caplog.text
    assert f'File "{broken_module}", line 1' in caplog.text


def test_worker_of_another_version_is_not_used(monkeypatch, caplog):
    monkeypatch.setattr(process_pool_module, "__version__", "0")
    with select_executor(2) as executor:
        assert executor.gather([executor.submit(os.getpid) for _ in range(2)]) == [os.getpid()] * 2
    assert "and its parent 0" in caplog.text


def test_task_that_worker_cannot_load_raises_import_error(tmp_path, monkeypatch):
    with select_executor(2) as executor:
        (tmp_path / "parent_only.py").write_text("def get_value(item): return item")
        monkeypatch.syspath_prepend(tmp_path)  # after the worker has started
        from parent_only import get_value

        with pytest.raises(ModuleNotFoundError, match="parent_only"):
            executor.map(get_value, range(2))


def test_unpicklable_exception_is_reported_with_its_message():
    with select_executor(2) as executor:
        source = "import threading; raise KeyError('detail', threading.Lock())"
        _, remote = [executor.submit(partial(exec, source, {})) for _ in range(2)]
        with pytest.raises(RuntimeError, match=r"KeyError: \('detail'"):
            executor.gather([remote])


def test_script_without_main_guard_runs_once_and_leaves_no_worker(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the working directory was imported')")
    script = tmp_path / "scripts" / "plain.py"
    script.parent.mkdir()
    script.write_text(
        "import market_te, numpy, psutil\n"
        "print('ran')\n"
        "values = numpy.random.default_rng(0).poisson(1, (26_000, 4))\n"
        "market_te.influence(values, lags=1, threads=2)\n"
        "print(*(child.pid for child in psutil.Process().children()))\n"
    )
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stderr == ""
    marker, worker_pid = result.stdout.split()
    assert marker == "ran"
    pid = int(worker_pid)
    wait_until(lambda: not psutil.pid_exists(pid) or have_exited([psutil.Process(pid)]))


def test_consistency_table_on_workers_equals_single_core_result(monkeypatch, analyze_run):
    store_path, _ = analyze_run
    expected = open_store(store_path).consistency("orders")
    assert not list_workers()
    monkeypatch.setattr(consistency_table, "_MIN_RANKS_FOR_PROCESSES", 0)
    assert_frame_equal(open_store(store_path).consistency("orders"), expected)
    assert list_workers()
    monkeypatch.chdir(store_path.parent)  # the running worker has another working directory
    assert_frame_equal(open_store("store").consistency("orders"), expected)


def test_validate_on_workers_equals_single_core_result(monkeypatch, analyze_run):
    store = open_store(analyze_run[0])
    expected = validation.validate_edges(store, "orders").skill
    expected_output = run_cli("validate", "--store", store.path).stdout
    assert not list_workers()
    monkeypatch.setattr(validation, "_WINDOWS_PER_BATCH", 4)
    assert_frame_equal(validation.validate_edges(store, "orders").skill, expected)
    assert run_cli("validate", "--store", store.path).stdout == expected_output
    assert list_workers()
