"""The registry of feed adapters, and the redaction of credentials."""

import os
from importlib import import_module
from unittest import mock

import pytest

from market_te.config.feeds import FEEDS, FeedSettings
from market_te.feeds.base import Feed, create_feed
from tests.support.feeds import ALPACA_CREDENTIALS


@pytest.mark.parametrize("name", FEEDS)
def test_registered_feed_class_exists(name):
    assert issubclass(getattr(import_module(f"market_te.feeds.{name}"), FEEDS[name]), Feed)


@mock.patch.dict(os.environ, ALPACA_CREDENTIALS)
def test_format_error_redacts_credentials():
    feed = create_feed(FeedSettings(name="alpaca", url="ws://127.0.0.1/v2"), ["F"])
    assert feed.format_error(OSError("the-secret is wrong\ndetails")) == "*** is wrong"
