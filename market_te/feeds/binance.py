"""Binance USD-M futures: every change of the best bid or ask, with the matching engine's time."""

import asyncio
import json
from collections.abc import Sequence
from urllib.parse import quote

import polars as pl

from market_te.config.feeds import FeedSettings
from market_te.core.errors import InputError
from market_te.feeds.base import decode_json_objects
from market_te.feeds.websocket import WebSocket, WebSocketFeed

_COLUMNS_BY_FIELD = {
    "T": "time",
    "s": "ticker",
    "b": "bid",
    "a": "ask",
    "u": "id",
    "B": "bid_size",
    "A": "ask_size",
}
# A connection allows 1,024 streams, and ten requests per second. A URL or a request of more than a
# few thousand bytes is rejected.
_MAX_STREAMS = 1024
_STREAMS_PER_REQUEST = 100
_REQUEST_INTERVAL_SECONDS = 0.2


class BinanceFeed(WebSocketFeed):
    """One `bookTicker` stream per ticker. The URL subscribes to the first hundred."""

    default_url = "wss://fstream.binance.com/public/stream"
    streams = ("quote",)

    def __init__(self, settings: FeedSettings, tickers: Sequence[str]) -> None:
        super().__init__(settings, tickers)
        for ticker in tickers:
            if ticker != ticker.upper():
                raise InputError(
                    f"Binance tickers are upper case. Write {ticker.upper()!r}, not {ticker!r}."
                )
        if len(tickers) > _MAX_STREAMS:
            raise InputError(f"Binance allows {_MAX_STREAMS:,} tickers, not {len(tickers):,}.")
        self._stream_names = [f"{ticker.lower()}@bookTicker" for ticker in tickers]
        initial_names = self._stream_names[:_STREAMS_PER_REQUEST]
        self.url += "?streams=" + "/".join(quote(name, "@") for name in initial_names)

    async def subscribe_tickers(self, socket: WebSocket) -> None:
        """Subscribe to the remaining streams on `socket`.

        Quotes are dropped until all streams are open, or the first tickers would appear to lead.
        """
        for start in range(_STREAMS_PER_REQUEST, len(self._stream_names), _STREAMS_PER_REQUEST):
            await asyncio.sleep(_REQUEST_INTERVAL_SECONDS)
            names = self._stream_names[start : start + _STREAMS_PER_REQUEST]
            await socket.send_json({"method": "SUBSCRIBE", "params": names, "id": start})
            while "stream" in (response := await socket.receive_json()):
                pass
            if "result" not in response:
                raise InputError(f"Binance says: {json.dumps(response)}. Check the tickers.")

    def decode_messages(self, messages: Sequence[str]) -> tuple[pl.DataFrame, int]:
        """Return the quotes in `messages`, and the number of other messages."""
        # Other streams have other types for `b` and `a`, so they are excluded before decoding.
        quotes = [message for message in messages if "@bookTicker" in message]
        dtype = pl.Struct(dict.fromkeys(_COLUMNS_BY_FIELD, pl.String) | {"T": pl.Int64})
        rows = decode_json_objects(quotes, data=dtype).unnest("data").rename(_COLUMNS_BY_FIELD)
        return rows, len(messages) - len(quotes)
