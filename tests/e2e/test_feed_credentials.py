"""A spawned monitor with a feed's credentials missing or rejected."""

import os
from unittest import mock

from tests.support.commands import run_cli
from tests.support.feeds import ALPACA_CREDENTIALS, run_alpaca_server


@mock.patch.dict(os.environ, ALPACA_CREDENTIALS)
def test_rejected_key_stops_monitor_and_is_never_written(tmp_path):
    auth_reply = [{"T": "error", "code": 402, "msg": "the-secret is wrong"}]
    with run_alpaca_server([], [], auth_reply) as url:
        config = (
            f'[feed]\nname = "alpaca"\nurl = "{url}"\n[data]\nuniverse = "us64"\ncalendar = "24/7"'
        )
        (tmp_path / "c.toml").write_text(config)
        rejected = run_cli("run", "c.toml", "--port", 0, cwd=tmp_path, status=2, spawned=True)
        environment = {
            name: value for name, value in os.environ.items() if name != "APCA_API_KEY_ID"
        }
        missing = run_cli("run", "c.toml", "--port", 0, cwd=tmp_path, status=2, env=environment)
    assert "Check APCA_API_KEY_ID" in rejected.stderr
    assert "needs APCA_API_KEY_ID in the environment" in missing.stderr
    stored = [path.read_text() for path in tmp_path.rglob("*.json")]
    assert "Technology" in "".join(stored)
    assert not any("the-" in text for text in (rejected.stdout, rejected.stderr, *stored))
