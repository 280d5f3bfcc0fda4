"""The pool of worker processes, which both library calls and the monitor reserve workers from."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from importlib import import_module

from market_te import __version__
from market_te.execution.executor import WorkerDiedError
from market_te.execution.worker_process import WorkerProcess

_log = logging.getLogger(__name__)


class ProcessPool:
    """Worker processes that start on first use and are reused. It is thread-safe.

    Args:
        max_size: The maximum number of workers, or None for as many as are requested.
        initializer: Called first in each new process, without arguments.
        idle_timeout_seconds: How long the processes outlive the last reservation, or None to keep
            them until `close`.
    """

    def __init__(
        self,
        max_size: int | None = None,
        initializer: Callable[[], object] | None = None,
        idle_timeout_seconds: float | None = None,
    ) -> None:
        self.idle_timeout_seconds = idle_timeout_seconds
        self._max_size = max_size
        self._initializer = initializer
        self._lock = threading.RLock()
        self._workers: list[WorkerProcess] = []
        self._reserved: set[WorkerProcess] = set()
        self._preloads: dict[tuple[WorkerProcess, str], Future[bool]] = {}
        self._idle_timer: threading.Timer | None = None

    def has_capacity(self) -> bool:
        """Return whether a worker can be reserved."""
        return self._max_size is None or len(self._reserved) < self._max_size

    def reserve_workers(self, count: int, *, exclusive: bool = False) -> list[WorkerProcess]:
        """Reserve workers until they are passed to `release_workers`.

        Args:
            count: The number requested. Fewer are returned if `max_size` does not allow as many.
            exclusive: Whether to return none if another reservation is open.
        """
        with self._lock:
            if exclusive and self._reserved:
                return []
            size = len(self._reserved) + count
            size = size if self._max_size is None else min(size, self._max_size)
            while len(self._workers) < size:
                self._workers.append(WorkerProcess(self._initializer))
            workers = [worker for worker in self._workers if worker not in self._reserved][:count]
            self._reserved.update(workers)
            return workers

    def release_workers(self, workers: Sequence[WorkerProcess]) -> None:
        """Return the reserved `workers` to the pool, and restart the idle timeout."""
        with self._lock:
            self._reserved.difference_update(workers)
            self._cancel_idle_timer()
            if self.idle_timeout_seconds is not None:
                self._idle_timer = threading.Timer(self.idle_timeout_seconds, self._close_if_idle)
                self._idle_timer.daemon = True
                self._idle_timer.start()

    def preload_module(
        self, workers: Sequence[WorkerProcess], module_name: str, *, block: bool
    ) -> list[WorkerProcess]:
        """Import a module here and in reserved workers, concurrently.

        Args:
            workers: The workers, which are started if they are not running.
            module_name: The module's dotted name.
            block: Whether to wait for the workers. If not, they import in the background.

        Returns:
            The workers that have finished importing it. One that failed is logged once, and is left
            out until the pool is closed.
        """
        for worker in workers:
            if (worker, module_name) not in self._preloads:
                self._preloads[worker, module_name] = _start_preload(worker, module_name)
        preloads = {self._preloads[worker, module_name]: worker for worker in workers}
        import_module(module_name)
        done, _ = wait(preloads, None if block else 0)
        return [worker for future, worker in preloads.items() if future in done and future.result()]

    def close(self) -> None:
        """Kill all workers at once, including reserved ones. A later reservation gets new ones."""
        with self._lock:
            self._cancel_idle_timer()
            for worker in self._workers:
                worker.close()
            self._workers, self._preloads = [], {}

    def reset_after_fork(self) -> None:
        """In a forked child, drop the state that belongs to the parent, and kill nothing."""
        self._lock = threading.RLock()
        self._workers, self._reserved, self._preloads, self._idle_timer = [], set(), {}, None

    def _close_if_idle(self) -> None:
        with self._lock:
            if not self._reserved:
                self.close()

    def _cancel_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()


def _start_preload(worker: WorkerProcess, module_name: str) -> Future[bool]:
    """Start an import in `worker`. The future's result is whether the worker is usable."""
    is_usable: Future[bool] = Future()

    def record_outcome(error: BaseException | None) -> None:
        # An import that is interrupted by closing the pool has not failed.
        if error is not None and not worker.is_closed:
            traceback_source = None if isinstance(error, WorkerDiedError) else error
            _log.warning("Continuing without a worker: %s", error, exc_info=traceback_source)
        is_usable.set_result(error is None)

    try:
        reply = worker.submit_call(_import_checked, module_name, __version__)
    except WorkerDiedError as error:
        record_outcome(error)
    else:
        reply.add_done_callback(lambda reply: record_outcome(reply.exception()))
    return is_usable


def _import_checked(module_name: str, parent_version: str) -> None:
    """Run in a worker. The package may have been upgraded since the parent imported it."""
    if parent_version != __version__:
        raise ImportError(f"a worker has market-te {__version__}, and its parent {parent_version}")
    import_module(module_name)


# The pool of library calls. Five minutes is long enough for the next cell of a notebook.
shared_pool = ProcessPool(idle_timeout_seconds=300)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared_pool.reset_after_fork)
