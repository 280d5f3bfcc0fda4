"""The dashboard in headless Chromium, on a month of 64-ticker windows, for docs/performance.md."""

import json
import shutil
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from common import format_table, spawn_server, time_call, update_docs
from large_stores import build_month_store, build_wide_store
from playwright.sync_api import sync_playwright

from market_te import open_store
from market_te.dashboard.page import CONTROLS

VIEWER_COUNT = 20
TIME_SCRUB_STEP = """async () => {
    const graph = document.querySelector("#matrix"), start = performance.now();
    const redraw = new Promise(resolve => graph.once("plotly_afterplot", resolve));
    const slider = document.querySelector("#slider");
    slider.stepDown();
    slider.dispatchEvent(new Event("input"));
    await redraw;
    return performance.now() - start;
}"""
TIME_NEXT_REDRAW = """graphId => {
    let start;
    const graph = document.querySelector(`#${graphId}`);
    document.addEventListener("mousedown", () => start ??= performance.now(), true);
    window.redrawMs = new Promise(resolve => graph.once("plotly_afterplot", resolve))
        .then(() => performance.now() - start);
}"""


@contextmanager
def open_browser(store_path):
    """Serve `store_path`. Yield a blank browser page and the dashboard's URL."""
    with (
        spawn_server("dashboard", "--store", store_path) as (url, _),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 1920, "height": 1080}), url


def measure_wide_store(store_path):
    """Return a table row with the time until every panel of the 504-ticker store is drawn."""
    with open_browser(store_path) as (page, url):
        with page.expect_request("**/panels/window*"):
            page.goto(url)
        start = time.perf_counter()
        for selector in ("#ranking td", "#detail .point", "#history .point"):
            page.wait_for_selector(selector, state="attached")
        seconds = time.perf_counter() - start
    return ["504 tickers, from the first request to every panel", f"{seconds:.1f} s"]


def measure_views(page):
    """Return table rows with the time from a click to the redraw, for each view's first use."""

    def time_click(graph_id, click):
        page.wait_for_timeout(700)
        page.evaluate(TIME_NEXT_REDRAW, graph_id)
        click()
        return f"{page.evaluate('window.redrawMs'):.0f}"

    def time_option(control, value):
        graph_id = "detail" if control == "panel" else "matrix"
        return time_click(graph_id, page.locator(f"#{control} [value={value}]").click)

    def time_options(control, *values):
        labels = ", ".join(CONTROLS[control][value] for value in values)
        return [labels, ", ".join(time_option(control, value) for value in values) + " ms"]

    rows = [time_options("panel", "gaps", "network")]
    rows.append(["Ticker", time_click("detail", page.locator("#ranking td").first.click) + " ms"])
    click_cell = partial(page.locator("#matrix").click, position={"x": 300, "y": 500})
    rows.append(["Pair", time_click("detail", click_cell) + " ms"])
    time_option("panel", "network")
    return [
        *rows,
        time_options("metric", "normalized", "net", "change", "te"),
        time_options("pairs", "direct", "all", "significant"),
        time_options("order", "cluster", "net", "sector"),
    ]


def measure_month_store(store_path):
    """Return table rows with the first paint, scrubbing, each view and the heap during playback."""
    with open_browser(store_path) as (page, url):
        paint_seconds, _ = time_call(
            lambda: (page.goto(url), page.wait_for_selector("#matrix .hm image"))
        )
        page.wait_for_selector("#ranking td")
        page.wait_for_timeout(2000)
        step_ms = [page.evaluate(TIME_SCRUB_STEP) for _ in range(30)]
        view_rows = measure_views(page)
        page.click("#follow")
        page.get_by_role("slider").press("Home")
        page.click("#play")
        devtools, heap_mb = page.context.new_cdp_session(page), []
        for seconds in (20, 60):
            page.wait_for_timeout(1000 * seconds)
            devtools.send("HeapProfiler.collectGarbage")
            heap_mb.append(devtools.send("Runtime.getHeapUsage")["usedSize"] / 1e6)
    step_cell = f"{np.median(step_ms):.0f} and {max(step_ms):.0f} ms"
    heap_cell = f"{heap_mb[0]:.0f} and {heap_mb[1]:.0f} MB"
    return [
        ["First paint of the matrix, nothing cached", f"{paint_seconds:.1f} s"],
        ["A scrub step, median and maximum of 30", step_cell],
        *view_rows,
        ["The page's heap, before and after a minute of playback", heap_cell],
    ]


def measure_latency_under_load(directory, viewer_count):
    """Return the median seconds from a window's end to its file, with `viewer_count` clients."""
    config_path, store_path = directory / "config.toml", directory / f"replay-{viewer_count}"
    config_path.write_text("[signals.orders]")
    stop_event = threading.Event()

    def poll_dashboard(url):
        """Make the requests that an open page makes."""
        version = None
        while not stop_event.wait(1):
            [signal] = json.load(urllib.request.urlopen(f"{url}/heartbeat"))["signals"]
            if signal["latest"] and signal["version"] != version:
                version = signal["version"]
                for panel in ("window", "close-up", "charts"):
                    urllib.request.urlopen(f"{url}/panels/{panel}?version={version}").read()

    args = ("run", config_path, directory / "events.parquet", "--store", store_path, "--speed", 5)
    with spawn_server(*args) as (url, _):
        threads = [
            threading.Thread(target=poll_dashboard, args=(url,)) for _ in range(viewer_count)
        ]
        for thread in threads:
            thread.start()
        while open_store(store_path).read_status().state == "running":
            time.sleep(0.5)
        stop_event.set()
        for thread in threads:
            thread.join()
    # At this speed a window ends every 6 s. The first ones are skipped at once, for lack of data,
    # so the first file's time is the origin.
    paths = sorted(store_path.glob("windows/*/*/2*"))
    write_times = np.array([path.stat().st_mtime for path in paths])
    return float(np.median((write_times - write_times[0] - 6 * np.arange(len(paths)))[7:]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        rows = measure_month_store(build_month_store(directory))
        rows.append(measure_wide_store(build_wide_store(directory)))
        idle, loaded = (measure_latency_under_load(directory, count) for count in (0, VIEWER_COUNT))
    label = f"From a window's end to the store, with no viewer and with {VIEWER_COUNT}"
    rows.append([label, f"{idle:.1f} and {loaded:.1f} s"])
    update_docs("performance.md", "dashboard", format_table(["Operation", "Measured"], rows))
