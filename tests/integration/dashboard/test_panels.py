"""The JSON that the server sends to the page."""

import shutil

from market_te import consistency, open_store
from market_te.dashboard import create_app
from market_te.store.layout import get_window_path
from tests.support.live_monitor import FAST_SIGNAL
from tests.support.polling import wait_until
from tests.support.processes import use_inline_executor


def fetch_panel(client, name, **query):
    return client.get(f"/panels/{name}", query_string=query).json


def fetch_complete_panel(client, name, **query):
    """Request a panel again until its response is not partial, as the page does."""
    wait_until(lambda: not fetch_panel(client, name, **query)["partial"])
    return fetch_panel(client, name, **query)


def test_panels_render_despite_damaged_windows_and_missing_bins(store_copy):
    window_ends = open_store(store_copy).list_window_ends("orders")
    client = create_app(store_copy).test_client()
    for end_ns in (window_ends[-2], window_ends[-11]):
        get_window_path(store_copy, "orders", end_ns, finished=True).write_text("damaged")
    shutil.rmtree(store_copy / "bins")
    window = fetch_panel(client, "window", order="cluster", anchor=window_ends[-2] // 10**6)
    assert len(window["tiles"]) == 5
    assert len(window["table"]["rows"]) == 6
    charts = fetch_complete_panel(client, "charts")
    assert len(charts["history"]["data"][0]["x"]) == len(window_ends)
    pair = fetch_complete_panel(
        client, "close-up", panel="pair", source="SIM-ENE1", target="SIM-ENE2"
    )
    assert "no longer has this window's bins" in pair["title"]
    assert len(pair["figure"]["data"][2]["x"]) == len(window_ends)


def test_invalid_query_error_names_parameter_and_value(analyze_run):
    response = fetch_panel(create_app(analyze_run[0]).test_client(), "window", metric="TE")
    assert response == {"error": "The URL parameter metric='TE' is not valid."}


def test_consistency_tile_matches_score_used_by_alerts(analyze_run):
    store = open_store(analyze_run[0])
    window_ends = store.list_window_ends("orders")
    scores = consistency(*(store.influence("orders", window_ends[index]) for index in (-11, -1)))
    tiles = fetch_panel(create_app(store.path).test_client(), "window")["tiles"]
    assert tiles[-1][1] == f"{(scores.row + scores.column) / 2:.2f}"


def test_intraday_panel_refreshes_while_monitor_runs(live_monitor):
    signals = {"orders": FAST_SIGNAL | {"estimator": "gbm", "step": "5m"}}
    with use_inline_executor(), live_monitor.start_monitor(signals=signals):
        client = create_app(live_monitor.path).test_client()
        for clock_time in ("14:35", "14:40"):
            live_monitor.stream_orders(305, leader="A")
            live_monitor.write_status()
            assert fetch_panel(client, "close-up", panel="day")["partial"]
            title = fetch_complete_panel(client, "close-up", panel="day")["title"]
            expected = (
                f"The day to {clock_time}:00 UTC: 1 significant, 1 direct. A is the top net sender"
            )
            assert title.startswith(expected)


def test_heartbeat_explains_wait_for_first_window(live_monitor):
    def fetch_wait_message():
        live_monitor.write_status()
        return client.get("/heartbeat").json["signals"][0]["awaited"]

    with live_monitor.start_monitor(signals={"orders": FAST_SIGNAL | {"at": ["15:00"]}}):
        client = create_app(live_monitor.path).test_client()
        assert fetch_wait_message().startswith("Waiting for the feed.")
        live_monitor.stream_orders(60)
        assert fetch_wait_message().startswith("Waiting for more bins")
        live_monitor.stream_orders(300)
        assert fetch_wait_message() == "Waiting for the next named time, at 15:00:00."
