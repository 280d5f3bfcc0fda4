"""Windows on the monitor's worker processes: results, retries and error reports."""

import os
import resource
import signal
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
from polars.testing import assert_frame_equal

from market_te import influence, open_store
from market_te.config.signals import build_default_signal
from market_te.execution.executor import WorkerDiedError
from market_te.windows.dispatcher import create_dispatcher
from market_te.windows.window import Window
from tests.support.commands import FEW_WINDOWS_CONFIG, run_cli_in_process
from tests.support.processes import have_exited, list_worker_processes

NOISE = np.random.default_rng(0).poisson(1.0, (1000, 20))
VALUES = (NOISE + np.roll(NOISE, (2, 1), (0, 1))).astype(float)
WINDOW = Window("orders", 0, [str(index) for index in range(20)], VALUES, 1.0)
SIGNAL = build_default_signal("orders").model_copy(update={"lags": 5}).resolve_defaults(True)


@pytest.mark.parametrize(
    "args",
    [["analyze", "--no-pooling"], ["run", "--speed", "max", "--port", "0", "--exit-when-done"]],
    ids=lambda args: args[0],
)
def test_command_estimates_on_default_workers(
    args, process_pool, events_file, few_windows_store, tmp_path
):
    (tmp_path / "c.toml").write_text(f'[monitor]\nstore = "store"\n{FEW_WINDOWS_CONFIG}')
    command, *options = args
    config = ["--config", "c.toml"] if command == "analyze" else ["c.toml"]
    child_seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    args = [command, *config, str(events_file), *options]
    result = run_cli_in_process(args, cwd=tmp_path, use_process_pool=True)
    assert result.returncode == 0, result.stderr
    assert resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime > child_seconds + 0.5
    assert not list_worker_processes(psutil.Process())
    expected = open_store(few_windows_store).edges()
    assert_frame_equal(open_store(tmp_path / "store").edges(), expected, check_exact=True)


def test_single_window_uses_all_workers_and_survives_killed_and_suspended_workers(caplog):
    expected = influence(VALUES, lags=5, period=10).edges(None)
    with closing(create_dispatcher({"orders": SIGNAL}, 2)) as dispatcher:
        for signal_number in (signal.SIGSTOP, signal.SIGKILL, signal.SIGSTOP):
            dispatcher.submit(WINDOW, use_idle_workers=True)
            assert not dispatcher.has_capacity("orders")
            [(_, result)] = dispatcher.collect_results(120)
            assert_frame_equal(result.edges(None), expected, check_exact=True)
            dispatcher._timeouts_seconds["orders"] = 3 if signal_number == signal.SIGSTOP else 60
            _, second = workers = list_worker_processes(psutil.Process())
            assert os.getsid(second.pid) == os.getsid(0) != os.getpgid(second.pid)
            assert second.nice() > psutil.Process().nice()
            second.send_signal(signal_number)
    assert "did not finish a task in 3 s" in caplog.text
    assert "ended abruptly (killed by signal 9)" in caplog.text
    assert have_exited(workers)


def test_worker_traceback_is_logged(tmp_path, monkeypatch, caplog):
    influence(VALUES[:, :2], lags=5)  # this process imports the real LightGBM
    broken_module = tmp_path / "lightgbm.py"
    broken_module.write_text("def load_library(): raise RuntimeError('no libomp')\nload_library()")
    monkeypatch.syspath_prepend(tmp_path)
    with (
        closing(create_dispatcher({"orders": SIGNAL}, 1)) as dispatcher,
        pytest.raises(RuntimeError, match="no libomp"),
    ):
        dispatcher.estimate_window(WINDOW)
    assert f'File "{broken_module}", line 1, in load_library' in caplog.text


def test_spawn_failure_is_retried_and_reported_with_its_cause(monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", os.devnull)
    with (
        closing(create_dispatcher({"orders": SIGNAL}, 1)) as dispatcher,
        pytest.raises(WorkerDiedError, match=r"could not be started: .*Permission denied"),
    ):
        dispatcher.estimate_window(WINDOW)
    assert len(caplog.messages) == 2
    assert all("Permission denied" in message for message in caplog.messages)
