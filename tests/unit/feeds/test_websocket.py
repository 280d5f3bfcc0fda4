"""Validation of `feed.url`. No test here connects."""

import os
from unittest import mock

import pytest

from market_te import InputError
from market_te.config.feeds import FeedSettings
from market_te.feeds.base import create_feed
from tests.support.feeds import ALPACA_CREDENTIALS


@mock.patch.dict(os.environ, ALPACA_CREDENTIALS)
def test_credentials_require_encrypted_url():
    with pytest.raises(InputError, match="wss://"):
        create_feed(FeedSettings(name="alpaca", url="ws://feed.invalid/v2"), ["F"])


def test_wrong_scheme_error_omits_url_password():
    with pytest.raises(InputError, match="scheme 'https'") as raised:
        create_feed(FeedSettings(name="binance", url="https://user:hidden@127.0.0.1"), ["F"])
    assert "hidden" not in str(raised.value)
