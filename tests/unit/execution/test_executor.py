"""The `Executor` contract, on the implementations that need no other process."""

import operator
from contextlib import closing
from functools import partial

import pytest

from market_te.execution.executor import WorkerDiedError
from market_te.execution.failover import FailoverExecutor
from market_te.execution.inline import InlineExecutor
from market_te.execution.processes import CallingThreadWorker, ProcessExecutor
from market_te.execution.threads import ThreadExecutor

EXECUTOR_FACTORIES = {
    "inline": InlineExecutor,
    "threads": partial(ThreadExecutor, 2),
    "calling_thread_worker": lambda: ProcessExecutor([CallingThreadWorker()]),
    "failover": lambda: FailoverExecutor(ThreadExecutor(2)),
}


class FailingWorker(CallingThreadWorker):
    """A worker that dies after `call_count` calls."""

    def __init__(self, call_count):
        super().__init__()
        self._remaining_count = call_count

    def submit_call(self, function, *args):
        self._remaining_count -= 1
        if self._remaining_count < 0:
            raise WorkerDiedError("the test's worker died")
        return super().submit_call(function, *args)


@pytest.fixture(params=EXECUTOR_FACTORIES)
def executor(request):
    with closing(EXECUTOR_FACTORIES[request.param]()) as executor:
        yield executor


def run_task_graph(executor):
    """Return 2 and 3, each times their broadcast sum."""
    values = [executor.submit(partial(int, text)) for text in "23"]
    total = executor.broadcast(operator.add, *values)
    return executor.gather([executor.submit(operator.mul, value, total) for value in values])


def test_tasks_receive_results_of_their_inputs(executor):
    assert run_task_graph(executor) == [10, 15]


def test_map_preserves_item_order(executor):
    assert executor.map(operator.neg, range(5)) == [0, -1, -2, -3, -4]


def test_task_error_propagates_to_dependent_task_only(executor):
    dependent = executor.submit(operator.neg, executor.submit(partial(int, "x")))
    with pytest.raises(ValueError, match="invalid literal"):
        executor.gather([dependent])
    assert executor.run(partial(int, "7")) == 7


@pytest.mark.parametrize("call_count", range(9))
def test_failover_completes_graph_after_worker_death_at_any_call(call_count, caplog):
    with closing(FailoverExecutor(ProcessExecutor([FailingWorker(call_count)]))) as executor:
        assert run_task_graph(executor) == [10, 15]
    assert caplog.messages == ["Continuing on one core: the test's worker died"]
