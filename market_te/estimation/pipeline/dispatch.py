"""Run a window's estimator in this process, on worker processes or on a cluster."""

from functools import partial

from market_te.estimation.interface import EstimationInput, EstimationOutput
from market_te.estimation.pipeline.stages import partition_targets
from market_te.estimation.pipeline.two_stage import estimate_two_stage
from market_te.estimation.registry import get_module_name, load_estimator
from market_te.execution.selection import select_executor

# From this many values on, about half a window of 64 tickers, worker processes are worth their
# start-up time. A smaller call is worth the memory of one worker, and a small pair of none.
_MIN_VALUES_FOR_PROCESSES = 100_000


def run_estimator(inputs: EstimationInput, cluster: object = None) -> EstimationOutput:
    """Estimate one window.

    Args:
        inputs: The window and its method.
        cluster: A Dask client, a scheduler's address or an `Executor`; None for this machine.
    """
    is_large = inputs.values.size >= _MIN_VALUES_FOR_PROCESSES
    with select_executor(
        _count_processes(inputs, is_large),
        cluster=cluster,
        preload_module=get_module_name(inputs.method),
        wait_for_workers=is_large,
    ) as executor:
        if inputs.method.is_two_stage and executor.is_parallel:
            return estimate_two_stage(inputs, executor)
        return executor.run(partial(_estimate_in_process, inputs))


def _count_processes(inputs: EstimationInput, is_large: bool) -> int:
    """Return how many processes, the caller's included, the window can use to advantage."""
    if not inputs.method.is_two_stage or inputs.is_memory_bound:
        return 1
    target_count = inputs.pair_mask.shape[1]
    if is_large:
        return min(inputs.thread_count, len(partition_targets(target_count)))
    return min(inputs.thread_count, 2 if target_count > 2 else 1)


def _estimate_in_process(inputs: EstimationInput) -> EstimationOutput:
    if not inputs.method.is_two_stage:
        return EstimationOutput(load_estimator(inputs.method).estimate_pairs(inputs))
    # Threads share their memory, and on large arrays they seldom wait for the GIL.
    thread_count = inputs.thread_count if inputs.is_memory_bound else 1
    with select_executor(thread_count, use_threads=True) as executor:
        return estimate_two_stage(inputs, executor)
