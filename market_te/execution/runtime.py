"""Process-wide settings for numerical work: BLAS threads and the memory allocator."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

type ContextFactory = Callable[[], AbstractContextManager[object]]


def make_reference_counted(create_context: ContextFactory) -> ContextFactory:
    """Make a process-wide setting safe to enter from several threads.

    Args:
        create_context: Returns a context manager that applies the setting and then restores it.

    Returns:
        A factory of context managers. The first entry applies the setting, and the last exit
        restores it.
    """
    lock, stack, reference_count = threading.Lock(), ExitStack(), 0

    @contextmanager
    def enter_context() -> Iterator[None]:
        nonlocal reference_count
        with lock:
            if not reference_count:
                stack.enter_context(create_context())
            reference_count += 1
        try:
            yield
        finally:
            with lock:
                reference_count -= 1
                if not reference_count:
                    stack.close()

    return enter_context


_get_threadpool_controller = cache(ThreadpoolController)
# Cores go to concurrent tasks instead of BLAS threads. That is faster, and rounding does not depend
# on the number of cores.
limit_blas_threads = make_reference_counted(
    lambda: _get_threadpool_controller().limit(limits=1, user_api="blas")
)


@cache
def enable_heap_reuse() -> None:
    """Raise glibc's dynamic mmap threshold, so that the memory of freed arrays is reused.

    Below that threshold glibc allocates from the heap. Above it, each array is mapped from the
    kernel and returned to it, which costs an estimate a quarter of its time. The threshold rises to
    the size of the largest block freed so far, if that is at most 32 MB.
    """
    np.empty(31 << 20, np.uint8)  # never written to, so it occupies no physical memory
