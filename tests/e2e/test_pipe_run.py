"""`market-te run` on standard input: its warm-up, and the end of its input."""

import subprocess

import pytest

from market_te import open_store
from tests.support.commands import http_get, spawn_server
from tests.support.live_monitor import generate_order_lines
from tests.support.market_data import OPEN_NS
from tests.support.polling import HANG_TIMEOUT_SECONDS, wait_until


@pytest.fixture
def run_directory(tmp_path):
    """A directory whose `c.toml` reads standard input and has a `stale` alert."""
    (tmp_path / "c.toml").write_text('[feed]\nname = "stdin"\n[alerts.feed]\nkind = "stale"')
    return tmp_path


def test_pipe_with_unknown_fields_is_rejected_with_expected_fields(run_directory):
    line = '{"ts": 1704205800, "sym": "A"}'
    with spawn_server("run", "c.toml", cwd=run_directory, stdin=subprocess.PIPE) as monitor:
        health_url = f"{monitor.url}/health"
        print(line, file=monitor.stdin, flush=True)
        wait_until(lambda: "1 of its messages were unreadable" in http_get(health_url)[1])
        assert http_get(health_url)[0] == 503
        print(f"{line}\n" * 100, file=monitor.stdin, flush=True)
        assert monitor.wait(HANG_TIMEOUT_SECONDS) == 2
        assert "A line has the fields time and ticker" in monitor.stderr.read()
    alerts = open_store(run_directory / "market-te-store").alerts()
    assert "no usable event" in alerts["message"].item()


def test_page_shows_warmup_and_end_of_pipe_fires_alert_and_exits(run_directory, page):
    arguments = ("run", "c.toml", "--host", "localhost")
    with spawn_server(*arguments, cwd=run_directory, stdin=subprocess.PIPE) as monitor:
        print(*generate_order_lines(OPEN_NS, 5), sep="\n", file=monitor.stdin, flush=True)
        page.goto(monitor.url)
        page.get_by_text("Reading the first 30 seconds").wait_for()
        assert monitor.url.startswith("http://localhost")
        monitor.stdin.close()
        assert monitor.wait(HANG_TIMEOUT_SECONDS) == 1
    [alert] = open_store(run_directory / "market-te-store").alerts().to_dicts()
    assert "its input ended" in alert["message"]
    assert alert["resolved_at"] is None
