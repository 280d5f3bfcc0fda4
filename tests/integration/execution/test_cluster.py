"""Estimates on a real Dask scheduler and worker processes, on the loopback interface."""

import os
import signal
import subprocess
import sys
import traceback
from collections import Counter
from contextlib import closing
from functools import partial

import dask
import numpy as np
import pytest
from polars.testing import assert_frame_equal

from market_te import InputError, influence, open_store, rolling
from market_te.config.schema import parse_config
from market_te.estimation.pipeline.stages import ScreenedGraph
from market_te.execution import cluster as cluster_module
from market_te.execution.cluster import DaskCluster
from market_te.execution.executor import TaskTimeoutError
from market_te.execution.selection import select_executor
from market_te.monitor.runner import open_batch_runner, open_streaming_runner
from market_te.windows.window import Window
from tests.support.commands import CLI_COMMAND, FEW_WINDOWS_CONFIG, run_cli
from tests.support.loopback import LoopbackDaskCluster
from tests.support.polling import HANG_TIMEOUT_SECONDS, wait_until


@pytest.fixture(scope="module")
def module_cluster():
    with closing(LoopbackDaskCluster(2)) as cluster:
        yield cluster


@pytest.fixture
def cluster(module_cluster):
    """The module's cluster, with two workers again if an earlier test killed one."""
    module_cluster.workers = [
        worker if worker.poll() is None else module_cluster.add_worker()
        for worker in module_cluster.workers
    ]
    wait_until(lambda: len(module_cluster.client.nthreads()) == 2)
    return module_cluster


def simulate_chain(ticker_count, bin_count=700):
    """Return counts, shape (bin, ticker), in which each ticker follows the previous nonlinearly."""
    noise = np.random.default_rng(0).poisson(1.0, (bin_count, ticker_count))
    return noise + np.square(np.roll(noise, (2, 1), (0, 1)) - 1)


def collect_task_counts(client):
    """Return, for each worker, how many tasks of each name it has run since the last call."""

    def drain_task_log(dask_worker):
        log = dask_worker.state.log
        keys = [entry[0] for entry in log if entry[1:3] == ("executing", "memory")]
        log.clear()
        return Counter(key.partition("-")[0] for key in keys)

    return list(client.run(drain_task_log).values())


def kill_worker(cluster):
    """Kill the first worker of `cluster`."""
    cluster.workers[0].kill()
    cluster.workers[0].wait()


def assert_same_edges(actual_store_path, expected_store_path):
    """Assert that two stores have bit-identical edges."""
    expected = open_store(expected_store_path).edges()
    assert_frame_equal(open_store(actual_store_path).edges(), expected, check_exact=True)


@pytest.mark.parametrize(
    "options", [{}, {"given": "market"}, {"estimator": "tcn"}, {"estimator": "granger"}], ids=str
)
def test_influence_on_callers_client_equals_local_result(cluster, options):
    values = simulate_chain(20)
    result = influence(values, lags=5, cluster=cluster.client, **options)
    expected = influence(values, lags=5, **options)
    assert_frame_equal(result.edges(None), expected.edges(None), check_exact=True)
    assert len(result.edges()) >= 20
    assert cluster.client.status == "running"
    wait_until(lambda: not any(cluster.client.has_what().values()))


@pytest.mark.parametrize(
    ("ticker_count", "bin_count", "expected_counts"),
    [
        (6, 1800, {"_estimate_in_process": 6}),
        (130, 300, {"screen_given_tickers": 5, "screen_given_parents": 5}),
    ],
)
def test_rolling_sends_small_windows_whole_and_large_windows_in_blocks(
    cluster, ticker_count, bin_count, expected_counts
):
    values = simulate_chain(ticker_count, bin_count)
    collect_task_counts(cluster.client)
    result = rolling(values, 300, lags=3, cluster=cluster.address)
    counts_by_worker = collect_task_counts(cluster.client)
    assert all(counts_by_worker)
    assert sum(counts_by_worker, Counter()) >= Counter(expected_counts)
    expected = rolling(values, 300, lags=3)
    assert_frame_equal(result.edges(None), expected.edges(None), check_exact=True)


def test_worker_loss_between_stages_does_not_change_result(cluster, monkeypatch):
    values, refit_edges = simulate_chain(32), ScreenedGraph.refit_edges
    expected = influence(values, lags=5).edges(None)

    def kill_worker_and_refit(graph, request):
        assert all(cluster.client.has_what().values())
        monkeypatch.undo()
        kill_worker(cluster)
        return refit_edges(graph, request)

    monkeypatch.setattr(ScreenedGraph, "refit_edges", kill_worker_and_refit)
    actual = influence(values, lags=5, cluster=cluster.client).edges(None)
    assert_frame_equal(actual, expected, check_exact=True)
    assert len(cluster.client.nthreads()) == 1


def test_worker_loss_during_analyze_does_not_change_store(
    cluster, events_file, few_windows_store, tmp_path
):
    args = ["analyze", events_file, "--store", tmp_path, "--cluster", cluster.address]
    options = ["--step", "2m", "--regularizer", "none", "--no-pooling"]
    with subprocess.Popen([*CLI_COMMAND, *args, *options]) as process:
        wait_until(lambda: all(cluster.client.processing().values()))
        kill_worker(cluster)
        assert process.wait(HANG_TIMEOUT_SECONDS) == 0
    assert_same_edges(tmp_path, few_windows_store)


def test_run_uses_cluster_from_config(cluster, events_file, few_windows_store, tmp_path):
    config_path = tmp_path / "config.toml"
    monitor_section = f'[monitor]\nstore = "store"\ncluster = "{cluster.address}"\n'
    config_path.write_text(monitor_section + FEW_WINDOWS_CONFIG)
    collect_task_counts(cluster.client)
    run_cli("run", config_path, events_file, "--speed", 200, "--port", 0, "--exit-when-done")
    assert all(collect_task_counts(cluster.client))
    assert_same_edges(tmp_path / "store", few_windows_store)


def test_scheduler_loss_stops_batch_run_and_monitor_reconnects(
    events_file, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_SECONDS", 1)

    def make_config(store_name):
        monitor = {"store": str(tmp_path / store_name), "cluster": cluster.address}
        return parse_config({"data": {"paths": [str(events_file)]}, "monitor": monitor}, "the test")

    with (
        closing(LoopbackDaskCluster(1)) as cluster,
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        open_batch_runner(make_config("batch"), require_all_signals=False) as batch,
        open_streaming_runner(make_config("replay"), require_all_signals=False) as replay,
    ):
        windows = (item for item in batch.read_items() if isinstance(item, Window))
        window = next(window for window in windows if not window.skip_reason)
        cluster.client.close()
        cluster.close()
        batch.accept_item(window)
        with pytest.raises(ConnectionError, match="Dask scheduler"):
            wait_until(lambda: batch.poll_workers(0.1))
        replay.accept_item(window)
        wait_until(lambda: replay.poll_workers(0.1) or "Windows will wait" in caplog.text)
        cluster.start(1)
        wait_until(lambda: replay.poll_workers(0.1) or not replay.pending_count)
    assert open_store(tmp_path / "replay").windows(unfinished=True)["status"].to_list() == ["done"]


def test_task_os_error_is_raised_untranslated_with_worker_traceback(cluster):
    with (
        select_executor(cluster=cluster.client) as executor,
        pytest.raises(FileNotFoundError, match="nowhere") as error_info,
    ):
        executor.run(partial(os.stat, "nowhere"))
    assert "in _run_task" in "".join(traceback.format_exception(error_info.value))


def test_suspended_worker_times_out_and_is_quarantined(cluster):
    connection = DaskCluster(cluster.client)

    def collect_worker_pids():
        with select_executor(cluster=connection, timeout_seconds=2) as executor:
            return set(executor.gather([executor.submit(os.getpid) for _ in range(8)]))

    cluster.workers[0].send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(TaskTimeoutError):
            collect_worker_pids()
        assert collect_worker_pids() == {cluster.workers[1].pid}
    finally:
        cluster.workers[0].send_signal(signal.SIGCONT)


def test_unusable_cluster_raises_error_with_cause(cluster, monkeypatch):
    values = simulate_chain(2)
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_SECONDS", 1)
    with pytest.raises(InputError, match="Dask client or a scheduler's address"):
        influence(values, lags=3, cluster=4)
    with pytest.raises(InputError, match="is not an address"):
        influence(values, lags=3, cluster="tcp://127.0.0.1:port")
    with pytest.raises(InputError, match="'cuda:99'"):
        influence(values, "tcn", 3, device="cuda:99", cluster=cluster.client)
    monkeypatch.setattr(cluster_module, "__version__", "0.0.1")
    for address_or_client in (cluster.address, cluster.client):
        with pytest.raises(ConnectionError, match=r"and this machine 0\.0\.1"):
            influence(values, lags=3, cluster=address_or_client)


def test_missing_dask_error_names_the_extra(cluster, events_file, tmp_path):
    (tmp_path / "distributed.py").write_text("raise ImportError")
    args = ("analyze", events_file, "--cluster", cluster.address)
    search_path = os.pathsep.join([str(tmp_path), *sys.path])
    environment = os.environ | {"PYTHONPATH": search_path}
    result = run_cli(*args, status=2, cwd=tmp_path, env=environment)
    assert "[cluster] extra" in result.stderr
    assert not (tmp_path / "market-te-store").exists()
