"""A monitor process between a loopback feed of quotes and a loopback webhook."""

import queue
from contextlib import contextmanager
from types import SimpleNamespace

import polars as pl

from tests.support.commands import spawn_server
from tests.support.loopback import hold_connection, run_websocket_server
from tests.support.polling import HANG_TIMEOUT_SECONDS
from tests.support.webhooks import run_receiver

_CONFIG = """
[feed]
name = "binance"
url = "{feed_url}"

[data]
tickers = {tickers}

[alerts.shock]
kind = "shock"
webhook = "{webhook_url}"
"""


def encode_quotes(quotes):
    """Return `quotes` (time, ticker, bid, ask) as `time` in ns and a Binance `message`."""
    time_ns = pl.col("time").to_physical()
    data = pl.struct(
        u=pl.int_range(pl.len()),
        s="ticker",
        b=pl.col("bid").cast(str),
        a=pl.col("ask").cast(str),
        T=time_ns // 10**6,
    )
    message = pl.struct(stream=pl.col("ticker").str.to_lowercase() + "@bookTicker", data=data)
    return quotes.select(time_ns, message=message.struct.json_encode())


@contextmanager
def spawn_shock_monitor(directory, tickers, extra_config="", on_request=lambda request_count: 200):
    """Spawn `market-te run` in `directory`, and wait until it has connected to the feed.

    Args:
        directory: The working directory, which gets the config and the store.
        tickers: The tickers to monitor.
        extra_config: More tables for the config.
        on_request: Called at each webhook request. It returns the HTTP status.

    Yields:
        The feed's `socket`, the webhook's request `bodies`, and the dashboard's `url`.
    """
    sockets = queue.Queue()

    def register_socket(socket):
        sockets.put(socket)
        hold_connection(socket)

    with (
        run_websocket_server(register_socket) as feed_url,
        run_receiver(on_request) as (webhook_url, bodies),
    ):
        config = _CONFIG.format(feed_url=feed_url, webhook_url=webhook_url, tickers=list(tickers))
        (directory / "desk.toml").write_text(config + extra_config)
        with spawn_server("run", "desk.toml", cwd=directory) as monitor:
            socket = sockets.get(timeout=HANG_TIMEOUT_SECONDS)
            yield SimpleNamespace(socket=socket, bodies=bodies, url=monitor.url)
