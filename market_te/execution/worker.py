"""The code that runs in a worker process: its request loop and its store of task results.

A request is a pickled `(function, args)` on standard input, and each gets one reply on standard
output. Both are pickled twice, so that one that cannot be loaded does not corrupt the stream.
"""

import os
import pickle
import sys
import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from market_te.execution.executor import Task
from market_te.execution.inline import resolve_future
from market_te.execution.runtime import limit_blas_threads

_results: dict[int, Future[Any]] = {}


class WorkerTracebackError(Exception):
    """The formatted traceback of an exception in a worker. It is that exception's `__cause__`."""


def run_task(key: int, task: Task, input_keys: Sequence[int]) -> None:
    """Call `task` on the results stored under `input_keys`, and store its outcome under `key`."""
    with limit_blas_threads():
        _results[key] = Future()
        resolve_future(_results[key], lambda: task(*map(get_result, input_keys)))


def store_result(key: int, result: Any) -> None:
    """Store a `result` that another worker computed under `key`."""
    _results[key] = Future()
    _results[key].set_result(result)


def get_result(key: int) -> Any:
    """Return the result stored under `key`, or raise what its task or an input's task raised."""
    return _results[key].result()


def clear_results() -> None:
    """Release all stored results."""
    _results.clear()


def decode_reply(reply: bytes) -> Any:
    """Return the result in `reply`, or raise its exception with the worker's traceback as cause."""
    result, error, traceback_text = pickle.loads(reply)
    if error is not None:
        raise error from WorkerTracebackError(f"\n{traceback_text}")
    return result


def serve_requests() -> None:
    """Reply to requests until standard input closes, and then exit at once, even within a request.

    The pipe closes however the parent ends, so no worker outlives it, even after `kill -9`.
    """
    requests: SimpleQueue[bytes] = SimpleQueue()

    def read_requests() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        os._exit(0)

    threading.Thread(target=read_requests, daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get into the reply stream
    with suppress(BrokenPipeError):
        while True:
            pickle.dump(_handle_request(requests.get()), replies)
            replies.flush()
    os._exit(0)


def _handle_request(request: bytes) -> bytes:
    try:
        function, args = pickle.loads(request)
        return pickle.dumps((function(*args), None, None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return _encode_error(error)


def _encode_error(error: Exception) -> bytes:
    """Encode `error` as a reply. One that does not survive pickling becomes a `RuntimeError`."""
    traceback_text = "".join(traceback.format_exception(error)).rstrip()
    try:
        reply = pickle.dumps((None, error, traceback_text))
        pickle.loads(reply)
    except Exception:
        substitute = RuntimeError(f"{type(error).__name__}: {error}")
        return pickle.dumps((None, substitute, traceback_text))
    return reply
