"""Finding worker processes, and running without them."""

from unittest import mock

import psutil

from market_te.execution import worker
from market_te.execution.selection import select_executor
from market_te.windows import dispatcher


def use_inline_executor():
    """Return a context manager in which every `WindowDispatcher` estimates in this process.

    That saves the seconds that a worker takes to start, and lets a test's patches reach the
    estimate. A dispatcher that has a cluster still uses it.
    """

    def select_without_processes(*, reserved_workers, **options):
        return select_executor(**options)

    return mock.patch.object(dispatcher, "select_executor", select_without_processes)


def list_worker_processes(process):
    """Return the running workers that are children of `process`, which needs only a `pid`."""

    def is_worker(child):
        try:
            return worker.__name__ in " ".join(child.cmdline())
        except psutil.NoSuchProcess:
            return False

    return [child for child in psutil.Process(process.pid).children() if is_worker(child)]


def have_exited(processes):
    """Return whether all the psutil `processes` have exited. A zombie has."""

    def has_exited(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_exited, processes))
