"""`market-te run` on files: its results, Ctrl-C, and the death of the monitor or a worker."""

import os
import signal
from collections import Counter

import pytest
from polars.testing import assert_frame_equal

from market_te import open_store
from tests.support.commands import FEW_WINDOWS_CONFIG, interrupt_process, run_cli, spawn_server
from tests.support.polling import HANG_TIMEOUT_SECONDS, wait_until
from tests.support.processes import have_exited, list_worker_processes


@pytest.fixture
def config_path(tmp_path, events_file):
    """A config that replays `events_file` into `tmp_path / "store"`."""
    path = tmp_path / "replay.toml"
    path.write_text(
        f'[data]\npaths = ["{events_file}"]\n[monitor]\nstore = "store"\n{FEW_WINDOWS_CONFIG}'
    )
    return path


@pytest.mark.parametrize("worker_count", [1, 3])
def test_replay_stores_same_results_as_batch(config_path, few_windows_store, worker_count):
    flags = ("--speed", 300, "--workers", worker_count, "--port", 0, "--exit-when-done")
    run_cli("run", config_path, *flags, spawned=worker_count > 1)
    replayed, batch = open_store(config_path.parent / "store"), open_store(few_windows_store)
    assert_frame_equal(replayed.edges(), batch.edges(), check_exact=True)
    assert_frame_equal(replayed.windows(unfinished=True), batch.windows(unfinished=True))
    assert replayed.read_status().state == "finished"


def test_second_writer_is_rejected_and_ctrl_c_stops_cleanly(config_path):
    with spawn_server("run", config_path, "--speed", 30) as monitor:
        second_run = run_cli("run", config_path, "--port", 0, status=2, spawned=True)
        workers = wait_until(lambda: list_worker_processes(monitor))
        assert interrupt_process(monitor) == 0
        assert "Traceback" not in monitor.stderr.read()
    assert "Another market-te is writing" in second_run.stderr
    assert open_store(config_path.parent / "store").read_status().state == "stopped"
    wait_until(lambda: have_exited(workers))


def test_killed_monitor_leaves_no_worker_and_restart_completes_store(
    config_path, few_windows_store
):
    with spawn_server("run", config_path, "--speed", 60) as monitor:
        store = open_store(config_path.parent / "store")
        wait_until(lambda: store.list_window_ends("orders"))
        workers = list_worker_processes(monitor)
        monitor.kill()
        monitor.wait()
    wait_until(lambda: have_exited(workers))
    run_cli("run", config_path, "--speed", "max", "--port", 0, "--exit-when-done")
    assert_frame_equal(store.edges(), open_store(few_windows_store).edges())


def test_killed_worker_is_replaced_and_its_window_retried(config_path, few_windows_store):
    def count_statuses(store_path):
        return Counter(open_store(store_path).windows(unfinished=True)["status"])

    with spawn_server("run", config_path, "--speed", "max", "--exit-when-done") as monitor:
        os.kill(wait_until(lambda: list_worker_processes(monitor))[0].pid, signal.SIGKILL)
        assert monitor.wait(HANG_TIMEOUT_SECONDS) == 0
    assert count_statuses(config_path.parent / "store") == count_statuses(few_windows_store)
