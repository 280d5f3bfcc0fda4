"""The Binance adapter, against a loopback server."""

import json

import pytest

from market_te import InputError
from tests.support.feeds import collect_feed_output, make_book_ticker, make_sender
from tests.support.loopback import run_websocket_server


def test_feed_drops_only_invalid_messages_and_reconnects():
    paths = []
    messages = [
        make_book_ticker(1),
        '{"stream":"x@bookTicker',
        make_book_ticker(2, b="ten"),
        make_book_ticker(3),
    ]

    def handle_first_connection(socket):
        paths.append(socket.request.path)
        make_sender(messages, keep_open=False)(socket)

    second_handler = make_sender([{"result": None}, make_book_ticker(4)])
    with run_websocket_server(handle_first_connection, second_handler) as url:
        events, interruptions, counters = collect_feed_output(
            "binance", url, ["BTCUSDT", "ETHUSDT"], 3
        )
    assert paths == ["/stream?streams=btcusdt@bookTicker/ethusdt@bookTicker"]
    assert events.select("time", "ticker", "bid", "ask", "id").rows() == [
        (update_id * 10**6, "BTCUSDT", 10.5, 11, str(update_id)) for update_id in (1, 3, 4)
    ]
    [interruption] = interruptions
    assert not interruption.is_fatal
    assert counters["unreadable"] == 2
    assert counters["control messages"] == 1


def test_feed_subscribes_in_batches_up_to_stream_limit():
    tickers, batches = [f"COIN{number}USDT" for number in range(1025)], []

    def handle_connection(socket):
        batches.append(socket.request.path.partition("=")[2].split("/"))
        while sum(map(len, batches)) < 1024:
            socket.send(json.dumps(make_book_ticker(1)))  # dropped: other streams are not yet open
            batches.append((request := json.loads(socket.recv(5)))["params"])
            socket.send(json.dumps({"result": None, "id": request["id"]}))
        make_sender([make_book_ticker(2)])(socket)

    with run_websocket_server(handle_connection) as url:
        events = collect_feed_output("binance", url, tickers[:-1], 1).events
        with pytest.raises(InputError, match="allows 1,024 tickers"):
            collect_feed_output("binance", url, tickers)
    assert [name for batch in batches for name in batch] == [
        f"{ticker.lower()}@bookTicker" for ticker in tickers[:-1]
    ]
    assert max(map(len, batches)) == 100
    assert events["id"].to_list() == ["2"]
