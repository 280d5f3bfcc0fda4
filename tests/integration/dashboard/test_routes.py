"""The health route and access control, through Flask's in-process test client."""

import runpy
from pathlib import Path

import pytest

from market_te import InputError, open_store
from market_te.dashboard import create_app

WSGI_SCRIPT = Path(__file__).parents[3] / "dashboards" / "wsgi.py"


def test_health_returns_503_when_monitor_heartbeat_is_stale(store_copy):
    client = create_app(store_copy).test_client()
    assert client.get("/health").json["state"] == "finished"
    status = open_store(store_copy).read_status()
    stale_status = status.model_copy(update={"state": "running", "written_at": 1})
    (store_copy / "status.json").write_text(stale_status.model_dump_json())
    assert client.get("/health").status_code == 503


def test_wsgi_application_rejects_other_host_header_without_password(analyze_run, monkeypatch):
    monkeypatch.setenv("MARKET_TE_STORE", str(analyze_run[0]))
    client = runpy.run_path(str(WSGI_SCRIPT))["application"].test_client()
    assert client.get("/").status_code == 200
    assert client.get("/", headers={"Host": "elsewhere.example"}).status_code == 403


def test_non_loopback_host_requires_password(analyze_run, monkeypatch):
    with pytest.raises(InputError, match="needs a password"):
        create_app(analyze_run[0], "0.0.0.0")
    monkeypatch.setenv("MARKET_TE_PASSWORD", "sésame")
    client = create_app(analyze_run[0], "0.0.0.0").test_client()
    assert client.get("/", auth=("user", "wrong")).status_code == 401
    assert client.get("/", auth=("user", "sésame")).status_code == 200
