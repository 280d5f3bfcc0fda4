"""The one function that chooses where tasks run."""

import multiprocessing
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from market_te.execution.cluster import DaskCluster
from market_te.execution.executor import Executor
from market_te.execution.failover import FailoverExecutor
from market_te.execution.inline import InlineExecutor
from market_te.execution.process_pool import shared_pool
from market_te.execution.processes import CallingThreadWorker, ProcessExecutor
from market_te.execution.runtime import enable_heap_reuse, limit_blas_threads
from market_te.execution.threads import ThreadExecutor
from market_te.execution.worker_process import WorkerProcess


@contextmanager
def select_executor(
    worker_count: int = 1,
    *,
    cluster: object = None,
    reserved_workers: Sequence[WorkerProcess] = (),
    use_threads: bool = False,
    preload_module: str | None = None,
    wait_for_workers: bool = True,
    distribute: bool = True,
    timeout_seconds: float | None = None,
) -> Iterator[Executor]:
    """Open the executor for one job, and close it on exit. BLAS uses one thread meanwhile.

    The first of these that applies is chosen:

    1. `cluster`.
    2. `reserved_workers`.
    3. Threads, if `use_threads` is set.
    4. The calling thread and `worker_count - 1` processes of the shared pool. If one of them dies,
       the job finishes in the calling thread.
    5. The calling thread alone: if `worker_count` is 1, another job has the shared pool, no process
       is ready, or this is a `multiprocessing` worker or a frozen application.

    Args:
        worker_count: The number of threads, or of processes including this one.
        cluster: A Dask client, a scheduler's address, a `DaskCluster`, or an `Executor` to use as
            it is. Only a connection that is made here, from an address, is closed.
        reserved_workers: Processes that the caller has reserved from its own `ProcessPool`.
        use_threads: Whether to use threads, for tasks that release the GIL or cannot be pickled.
        preload_module: The dotted name of a module that the tasks need. A shared process is ready
            once it has imported it.
        wait_for_workers: Whether to wait until the shared processes are ready. If not, they start
            in the background, for later jobs.
        distribute: Whether a Dask executor asks for the job to be split into tasks.
        timeout_seconds: The longest wait for a task on Dask or on `reserved_workers`, or None.

    Raises:
        InputError: `cluster` is invalid, or Dask is not installed.
        ClusterError: The Dask scheduler cannot be reached.
    """
    enable_heap_reuse()
    with limit_blas_threads(), ExitStack() as stack:
        if isinstance(cluster, Executor):
            yield cluster
            return
        executor: Executor
        if cluster is not None:
            if not isinstance(cluster, DaskCluster):
                cluster = stack.enter_context(closing(DaskCluster(cluster)))
            executor = cluster.create_executor(distribute, timeout_seconds)
        elif reserved_workers:
            executor = ProcessExecutor(reserved_workers, timeout_seconds)
        elif use_threads:
            executor = ThreadExecutor(worker_count)
        elif workers := stack.enter_context(
            _reserve_shared_workers(worker_count - 1, preload_module, wait_for_workers)
        ):
            executor = FailoverExecutor(ProcessExecutor([CallingThreadWorker(), *workers]))
        else:
            executor = InlineExecutor()
        with closing(executor):
            yield executor


@contextmanager
def _reserve_shared_workers(
    count: int, preload_module: str | None, wait_for_workers: bool
) -> Iterator[list[WorkerProcess]]:
    """Yield up to `count` processes of the shared pool that are ready, and release them on exit."""
    # The siblings of a multiprocessing worker already occupy the other cores, and the executable of
    # a frozen application is not a Python interpreter.
    can_spawn = not multiprocessing.parent_process() and not getattr(sys, "frozen", False)
    workers = shared_pool.reserve_workers(count, exclusive=True) if can_spawn and count > 0 else []
    if not workers:
        yield []
        return
    try:
        module_name = preload_module or __name__
        yield shared_pool.preload_module(workers, module_name, block=wait_for_workers)
    finally:
        shared_pool.release_workers(workers)
