"""An executor that finishes its job in the calling thread if a worker process is lost."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from market_te.execution.executor import Executor, Task, TaskHandle, WorkerDiedError
from market_te.execution.inline import InlineExecutor

_log = logging.getLogger(__name__)


class _Submission(NamedTuple):
    """A task, with its inputs as indices of earlier submissions."""

    task: Task
    input_indices: Sequence[int]
    is_broadcast: bool


class FailoverExecutor(Executor):
    """Delegates to `primary`. After a `WorkerDiedError`, it replays every task inline."""

    def __init__(self, primary: Executor) -> None:
        self.is_parallel = primary.is_parallel
        self._delegate = primary
        self._submissions: list[_Submission] = []
        self._handles: list[TaskHandle[Any]] = []

    def close(self) -> None:
        """Close the executor that is in use."""
        self._delegate.close()

    def _submit(self, task: Task, inputs: Sequence[int]) -> int:
        return self._add_submission(_Submission(task, inputs, is_broadcast=False))

    def _broadcast(self, task: Task, inputs: Sequence[int]) -> int:
        return self._add_submission(_Submission(task, inputs, is_broadcast=True))

    def _gather(self, references: Sequence[int]) -> list[Any]:
        return self._call_with_failover(
            lambda: self._delegate.gather([self._handles[index] for index in references])
        )

    def _add_submission(self, submission: _Submission) -> int:
        self._call_with_failover(lambda: self._forward_submission(submission))
        self._submissions.append(submission)
        return len(self._submissions) - 1

    def _forward_submission(self, submission: _Submission) -> None:
        inputs = [self._handles[index] for index in submission.input_indices]
        if submission.is_broadcast:
            self._handles.append(self._delegate.broadcast(submission.task, *inputs))
        else:
            self._handles.append(self._delegate.submit(submission.task, *inputs))

    def _call_with_failover[Result](self, operation: Callable[[], Result]) -> Result:
        try:
            return operation()
        except WorkerDiedError as error:
            _log.warning("Continuing on one core: %s", error)
        self._delegate.close()
        self._delegate, self._handles = InlineExecutor(), []
        for submission in self._submissions:
            self._forward_submission(submission)
        return operation()
