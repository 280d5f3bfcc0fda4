"""Running the command line as a user would, in this process or in a subprocess."""

import io
import logging
import os
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import chdir, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from unittest import mock

from market_te.cli import main
from tests.support.polling import HANG_TIMEOUT_SECONDS
from tests.support.processes import use_inline_executor

# `make test-wheel` sets this to the program of a clean installation.
INSTALLED_PROGRAM = os.environ.get("MARKET_TE_PROGRAM")
CLI_COMMAND = [INSTALLED_PROGRAM] if INSTALLED_PROGRAM else [sys.executable, "-m", "market_te"]
# The end of a config that makes four or five fast windows of `events_file`.
FEW_WINDOWS_CONFIG = '[signals.orders]\nstep = "2m"\nregularizer = "none"\n'


@contextmanager
def redirect_stdin(text):
    """Make file descriptor 0 read `text`."""
    original_descriptor = os.dup(0)
    with tempfile.TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        os.dup2(file.fileno(), 0)
    try:
        yield
    finally:
        os.dup2(original_descriptor, 0)
        os.close(original_descriptor)


def run_cli_in_process(args, cwd=".", input="", use_process_pool=False):
    """Run a command in this process, without a dashboard, and return a `CompletedProcess`.

    Args:
        args: The command's arguments.
        cwd: Its working directory.
        input: Its standard input.
        use_process_pool: Whether to estimate on worker processes, which take seconds to start.
    """
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    with (
        chdir(cwd),
        redirect_stdin(input),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        nullcontext() if use_process_pool else use_inline_executor(),
        mock.patch.object(logging.root, "handlers", []),
        mock.patch.object(signal, "signal"),
        mock.patch("market_te.cli.serving.start_server", return_value="none"),
        mock.patch("market_te.cli.serving._serve_until_interrupted", side_effect=AssertionError),
    ):
        try:
            status = main(args)
        except SystemExit as exit_request:
            status = exit_request.code
    output = stdout.buffer.getvalue().decode()
    return subprocess.CompletedProcess(args, status, output, stderr.getvalue())


def run_cli(*args, status=0, spawned=False, pooling=False, **options):
    """Run a command, assert that it prints no traceback, and return a `CompletedProcess`.

    Args:
        *args: The command's arguments.
        status: The expected exit status.
        spawned: Whether to run it in a subprocess, with its worker processes. That is implied by
            any option other than `cwd` and `input`.
        pooling: Whether `analyze` pools its windows, which takes time.
        **options: Passed to `subprocess.run`.
    """
    args = [str(arg) for arg in args]
    if args[0] == "analyze" and not pooling:
        args.append("--no-pooling")
    if spawned or INSTALLED_PROGRAM or set(options) - {"cwd", "input"}:
        result = subprocess.run(
            [*CLI_COMMAND, *args],
            capture_output=True,
            text=True,
            timeout=HANG_TIMEOUT_SECONDS,
            **options,
        )
    else:
        result = run_cli_in_process(args, **options)
    assert "Traceback" not in result.stderr
    assert result.returncode == status, result.stderr
    return result


@contextmanager
def spawn_server(*args, **options):
    """Spawn a command that serves the dashboard on a free port, and interrupt it on exit.

    Args:
        *args: The command's arguments.
        **options: Passed to `subprocess.Popen`.

    Yields:
        The process, with the dashboard's address as `url`.
    """
    with subprocess.Popen(
        [*CLI_COMMAND, *map(str, args), "--port", "0"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    ) as process:
        try:
            line = next((line for line in process.stdout if line.startswith("Dashboard")), None)
            assert line, process.stderr.read()
            process.url = line.split()[1]
            yield process
        finally:
            if process.poll() is None:
                interrupt_process(process)


def http_get(url):
    """Return the status and the body of a GET request to `url`, also for an error status."""
    try:
        with urllib.request.urlopen(url) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def interrupt_process(process):
    """Send SIGINT to the group of `process`, as Ctrl-C does, and return its exit status."""
    os.killpg(process.pid, signal.SIGINT)
    return process.wait(HANG_TIMEOUT_SECONDS)
