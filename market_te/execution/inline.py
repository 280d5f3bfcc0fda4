"""The executor that runs each task in the calling thread."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from market_te.execution.executor import Executor, Task


def resolve_future(future: Future[Any], function: Callable[..., Any], *args: Any) -> None:
    """Call `function(*args)`, and store its result or its exception in `future`."""
    try:
        future.set_result(function(*args))
    except Exception as error:
        future.set_exception(error)


class InlineExecutor(Executor):
    """Runs each task when it is submitted. A task's exception is raised when it is gathered."""

    is_parallel = False

    def close(self) -> None:
        """Do nothing: each result is freed with its handle."""

    def _submit(self, task: Task, inputs: Sequence[Future[Any]]) -> Future[Any]:
        future: Future[Any] = Future()
        resolve_future(future, lambda: task(*self._gather(inputs)))
        return future

    def _gather(self, references: Sequence[Future[Any]]) -> list[Any]:
        return [future.result() for future in references]
