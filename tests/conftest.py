"""Fixtures that the whole suite shares, and the order in which it runs."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from filelock import FileLock
from hypothesis import settings

from market_te.core import cpu
from market_te.execution.process_pool import shared_pool
from tests.support.commands import run_cli
from tests.support.live_monitor import LiveMonitorHarness
from tests.support.polling import HANG_TIMEOUT_SECONDS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

TESTS_DIRECTORY = Path(__file__).parent
# The slowest first, so that no xdist worker is left with a long file at the end.
TEST_LEVELS = ("e2e", "integration", "unit")


def pytest_collection_modifyitems(items):
    """Sort `items` by `TEST_LEVELS`."""
    ranks = {level: rank for rank, level in enumerate(TEST_LEVELS)}
    items.sort(key=lambda item: ranks.get(item.path.relative_to(TESTS_DIRECTORY).parts[0], 0))


@pytest.fixture(autouse=True, scope="session")
def single_default_worker():
    """One worker by default in this process, so that a test's patches reach every task.

    Spawned commands, an explicit `threads`, and the fixture `process_pool` use worker processes.
    """
    with mock.patch.object(cpu, "count_available_cores", return_value=1):
        yield


@pytest.fixture(autouse=True, scope="module")
def shared_pool_cleanup():
    """No worker of a library call outlives the module whose test started it."""
    yield
    shared_pool.close()


@pytest.fixture
def process_pool():
    """The shared pool, with no worker running, and the defaults of a machine with two cores."""
    shared_pool.close()
    with mock.patch.object(cpu, "count_available_cores", return_value=2):
        yield shared_pool
    shared_pool.close()


@pytest.fixture(scope="session")
def recorded_data_directory():
    """Recorded market data, whose licences keep it out of this repository."""
    default = TESTS_DIRECTORY.parents[1] / "shared" / "data"
    directory = Path(os.environ.get("MARKET_TE_TEST_DATA", default))
    if not (directory / "lean").is_dir():
        pytest.skip("no recorded market data; set MARKET_TE_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def cached_cli_runner(tmp_path_factory, worker_id):
    """A function that spawns a command once for all xdist workers.

    It takes a cache key and then the arguments of `run_cli`, and returns the command's working
    directory and its output.
    """
    root = tmp_path_factory.getbasetemp()
    root = root if worker_id == "master" else root.parent

    def run_cached_cli(name, *args, **options):
        directory, output_path = root / name, root / f"{name}.json"
        with FileLock(root / f"{name}.lock"):
            if not output_path.exists():
                directory.mkdir(exist_ok=True)
                result = run_cli(*args, cwd=directory, spawned=True, **options)
                output = {"stdout": result.stdout, "stderr": result.stderr}
                output_path.write_text(json.dumps(output))
        return directory, SimpleNamespace(**json.loads(output_path.read_text()))

    return run_cached_cli


@pytest.fixture(scope="session")
def events_file(cached_cli_runner):
    """The path of twelve simulated minutes of six tickers."""
    options = ("--out", "events.parquet", "--tickers", 6, "--minutes", 12)
    return cached_cli_runner("simulated", "simulate", *options)[0] / "events.parquet"


@pytest.fixture(scope="session")
def analyze_run(events_file, cached_cli_runner):
    """The path of the store that `analyze` makes of `events_file`, and its output. Read-only."""
    args = ("analyze", events_file, "--store", "store")
    directory, output = cached_cli_runner("analyzed", *args, pooling=True)
    return directory / "store", output


@pytest.fixture(scope="session")
def few_windows_store(events_file, cached_cli_runner):
    """The path of the store of `events_file` with `FEW_WINDOWS_CONFIG`'s settings. Read-only."""
    options = ("--step", "2m", "--regularizer", "none")
    return cached_cli_runner("few", "analyze", events_file, *options)[0] / "market-te-store"


@pytest.fixture
def live_monitor(tmp_path):
    """A live monitor in this process, with a scripted clock and feed."""
    return LiveMonitorHarness(tmp_path / "store")


@pytest.fixture
def store_copy(analyze_run, tmp_path):
    """The path of a writable copy of the store of `analyze_run`."""
    return shutil.copytree(analyze_run[0], tmp_path / "store")


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium. If it is missing, the test is skipped, or fails in CI."""
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("MARKET_TE_BROWSER") or next(filter(None, map(shutil.which, names)), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium; set MARKET_TE_BROWSER")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A browser page that records its console `errors` and the `addresses` that it requests."""
    page = browser.new_page(viewport={"width": 1920, "height": 1080})
    page.set_default_timeout(1000 * HANG_TIMEOUT_SECONDS)
    page.errors, page.addresses = [], set()
    page.on("console", lambda line: line.type == "error" and page.errors.append(line.text))
    page.on("pageerror", lambda error: page.errors.append(str(error)))
    page.on("request", lambda request: page.addresses.add(request.url))
    yield page
    page.close()
