"""A feed's connection: a background thread that reconnects with backoff, and a bounded queue."""

import logging
import random
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

import polars as pl

from market_te.core.errors import InputError
from market_te.core.event_counters import EventCounters
from market_te.feeds.base import Feed
from market_te.feeds.parsing import MessageParser

_log = logging.getLogger(__name__)
_MAX_QUEUE_BYTES = 32 << 20
_FULL_QUEUE_POLL_SECONDS = 0.005
_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30.0


@dataclass(frozen=True)
class FeedInterruption:
    """The end of a connection, or a loss of data within one.

    Attributes:
        reason: The cause, as it is stored with the outage.
        is_fatal: Whether the user must act. There is no reconnect.
        is_end_of_input: Whether the input has ended permanently. There is no reconnect.
        has_data_loss: Whether the feed will not replay the missed events. The connection may
            still be open.
    """

    reason: str
    is_fatal: bool = False
    is_end_of_input: bool = False
    has_data_loss: bool = False


class FeedConnection:
    """Keeps a feed connected while enabled, and is its `MessageSink`. It starts disabled.

    When the queue is full, the feed's thread blocks, which applies backpressure to the sender.

    Args:
        feed: The vendor's adapter.
        counters: Receives the numbers of control messages and unreadable messages.
    """

    def __init__(self, feed: Feed, counters: EventCounters) -> None:
        self.feed = feed
        self.counters = counters
        self.parser = MessageParser(feed, counters)
        self.is_connected = False
        self.replay_start_ns: int | None = None
        # Each message is queued with the running total of bytes. One thread writes each total,
        # so the queue's size needs no lock.
        self._queue: deque[tuple[Any, int]] = deque()
        self._enqueued_bytes = self._dequeued_bytes = 0
        self._enabled, self._closed = threading.Event(), threading.Event()
        self._reconnect_reason: str | None = None
        threading.Thread(target=self._maintain_connection, name="feed", daemon=True).start()

    @property
    def is_active(self) -> bool:
        """Whether the feed should stay connected: enabled, open, and with no reconnect pending."""
        return self._enabled.is_set() and not self._closed.is_set() and not self._reconnect_reason

    def set_enabled(self, enabled: bool) -> None:
        """Connect if `enabled`, or else disconnect without reporting an interruption."""
        if enabled:
            self._enabled.set()
        else:
            self._enabled.clear()

    def request_replay(self, start_ns: int | None) -> None:
        """Make the next connection replay from `start_ns`. None requests new events only."""
        self.replay_start_ns = start_ns

    def reconnect(self, reason: str) -> None:
        """Drop an open but stalled connection, with `reason` as the interruption's, and retry."""
        if self.is_connected:
            self._reconnect_reason = reason

    def poll_events(self) -> tuple[pl.DataFrame, FeedInterruption | None]:
        """Return the queued events up to the first interruption, and that interruption if any."""
        messages, interruption = [], None
        for _ in range(len(self._queue)):
            message, self._dequeued_bytes = self._queue.popleft()
            if isinstance(message, FeedInterruption):
                interruption = message
                break
            messages.append(message)
        return self.parser(messages), interruption

    def close(self) -> None:
        """Tell the feed's thread to disconnect and exit, without waiting for it."""
        self._closed.set()
        self._enabled.set()

    def mark_connected(self) -> None:
        """Record that the feed has connected and subscribed."""
        self.is_connected = True
        _log.info("Connected to %s.", self.feed.settings.name)

    def put_message(self, message: Any, size_bytes: int) -> None:
        """Queue `message`, of about `size_bytes`. This blocks while the queue is full."""
        while self._enqueued_bytes - self._dequeued_bytes > _MAX_QUEUE_BYTES and self.is_active:
            time.sleep(_FULL_QUEUE_POLL_SECONDS)
        self._enqueued_bytes += size_bytes
        self._queue.append((message, self._enqueued_bytes))

    def report_data_loss(self, reason: str) -> None:
        """Queue an interruption with `reason` for events that are lost, and cancel any replay."""
        self.replay_start_ns = None
        self.put_message(FeedInterruption(reason, has_data_loss=True), 0)

    def _maintain_connection(self) -> None:
        """Reconnect with exponential backoff and jitter, until closed or ended permanently."""
        backoff_seconds = _INITIAL_BACKOFF_SECONDS
        while self._enabled.wait() and not self._closed.is_set():
            connect_time = time.monotonic()
            interruption = self._run_session()
            self.is_connected, self._reconnect_reason = False, None
            if not self.is_active:
                continue
            self.put_message(interruption, 0)
            if interruption.is_fatal or interruption.is_end_of_input:
                return
            if time.monotonic() - connect_time > _MAX_BACKOFF_SECONDS:
                backoff_seconds = _INITIAL_BACKOFF_SECONDS
            _log.warning(
                "Lost the feed: %s. Reconnecting in %.1f s.",
                interruption.reason.rstrip("."),
                backoff_seconds,
            )
            self._closed.wait(backoff_seconds * random.uniform(0.8, 1.2))
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)

    def _run_session(self) -> FeedInterruption:
        """Connect once, receive messages, and return why the connection ended."""
        try:
            self.feed.receive_messages(self)
        except EOFError:
            return FeedInterruption("the input ended", is_end_of_input=True)
        except Exception as error:  # a network or a vendor's client can raise any type
            is_fatal = isinstance(error, InputError)
            return FeedInterruption(self.feed.format_error(error), is_fatal=is_fatal)
        return FeedInterruption(self._reconnect_reason or "the connection was closed")
