"""The number of CPU cores that this process may use."""

from functools import cache

# Each worker process has its own copy of much of a window's data.
_MAX_DEFAULT_WORKERS = 4


@cache
def count_available_cores() -> int:
    """Return the number of cores allowed by both the CPU affinity and a container's CPU quota."""
    from loky import cpu_count

    return int(cpu_count())


def get_default_worker_count() -> int:
    """Return the number of worker processes or threads to use unless the caller sets one."""
    return min(count_available_cores(), _MAX_DEFAULT_WORKERS)
