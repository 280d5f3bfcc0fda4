"""The executor that runs tasks on threads of the calling process."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from market_te.execution.executor import Executor, Task


class ThreadExecutor(Executor):
    """Runs tasks on `thread_count` threads, which share memory, so nothing is pickled."""

    is_parallel = True

    def __init__(self, thread_count: int) -> None:
        self._thread_pool = ThreadPoolExecutor(thread_count)

    def close(self) -> None:
        """Cancel the queued tasks, and wait for the running ones."""
        self._thread_pool.shutdown(cancel_futures=True)

    def _submit(self, task: Task, inputs: Sequence[Future[Any]]) -> Future[Any]:
        # Tasks start in submission order, so the inputs have started and waiting cannot deadlock.
        return self._thread_pool.submit(lambda: task(*self._gather(inputs)))

    def _broadcast(self, task: Task, inputs: Sequence[Future[Any]]) -> Future[Any]:
        """Run `task` in the calling thread: glibc reuses freed memory only in the same arena."""
        future: Future[Any] = Future()
        future.set_result(task(*self._gather(inputs)))
        return future

    def _gather(self, references: Sequence[Future[Any]]) -> list[Any]:
        return [future.result() for future in references]
