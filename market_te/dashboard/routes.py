"""The HTTP routes other than the page itself: panels, heartbeat, download, health and metrics."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from flask import Flask, Response, abort, request
from plotly.offline import get_plotlyjs
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError

from market_te.core.errors import InputError
from market_te.dashboard.detail_panels import build_detail_panel
from market_te.dashboard.download import build_matrix_csv
from market_te.dashboard.heartbeat import build_heartbeat
from market_te.dashboard.metrics import render_metrics
from market_te.dashboard.panels import PanelData, build_charts_panel, build_window_panel
from market_te.dashboard.serialization import serialize_panel
from market_te.dashboard.store_view import StoreView, StoreViewProvider
from market_te.dashboard.view_query import ViewQuery
from market_te.dashboard.view_state import ViewState
from market_te.store.health import check_health

# Its only purpose is to stop the page from loading from, or sending to, any other host.
_CONTENT_SECURITY_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_PANEL_BUILDERS: dict[str, Callable[[ViewState], PanelData]] = {
    "window": build_window_panel,
    "charts": build_charts_panel,
    "close-up": build_detail_panel,
}
# Without these, concurrent requests would each compute what the first is about to cache.
_PANEL_LOCKS = {name: threading.Lock() for name in _PANEL_BUILDERS}


def register_routes(server: Flask, provider: StoreViewProvider) -> None:
    """Add the routes to `server`. They read the store that `provider` opens."""

    @server.after_request
    def add_content_security_policy(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
        return response

    @server.get("/health")
    def get_health() -> tuple[dict[str, Any], int]:
        health = check_health(provider.path)
        body = {"state": health.state, "healthy": health.healthy, "detail": health.text}
        return body, 200 if health.healthy else 503

    @server.get("/metrics")
    def get_metrics() -> Response:
        return Response(render_metrics(provider.path), content_type=CONTENT_TYPE_LATEST)

    @server.get("/plotly.js")
    def get_plotly_script() -> Response:
        headers = {"Cache-Control": "max-age=86400"}
        return Response(get_plotlyjs(), mimetype="text/javascript", headers=headers)

    @server.get("/heartbeat")
    def get_heartbeat() -> dict[str, Any]:
        return build_heartbeat(provider)

    @server.get("/panels/<name>")
    def get_panel(name: str) -> Response | dict[str, str]:
        if name not in _PANEL_BUILDERS:
            abort(404)
        version = request.args.get("version")
        try:
            with _PANEL_LOCKS[name]:
                view, query = provider.get_view(), _parse_view_query()
                if name == "window" and version:
                    body = _render_cached_window_panel(view, query, version)
                else:
                    body = serialize_panel(_PANEL_BUILDERS[name](ViewState(view, query)))
        except InputError as error:
            return {"error": str(error)}
        return Response(body, mimetype="application/json")

    @server.get("/matrix.csv")
    def get_matrix_csv() -> Response:
        try:
            state = ViewState(provider.get_view(), _parse_view_query())
            rows, columns = _parse_index_range("rows"), _parse_index_range("columns")
            file_name, content = build_matrix_csv(state, rows, columns)
        except ValueError:
            return Response("There is no such matrix.", 404)
        headers = {"Content-Disposition": f"attachment; filename={file_name}"}
        return Response(content, mimetype="text/csv", headers=headers)


def _parse_view_query() -> ViewQuery:
    """Validate the current request's query parameters."""
    try:
        return ViewQuery.model_validate(request.args.to_dict())
    except ValidationError as error:
        details = error.errors()[0]
        raise InputError(
            f"The URL parameter {details['loc'][0]}={details['input']!r} is not valid."
        ) from None


def _parse_index_range(parameter: str) -> slice:
    """Parse a query parameter like `rows=3-9`, with an exclusive end. The default is everything."""
    if parameter not in request.args:
        return slice(None)
    return slice(*map(int, request.args[parameter].split("-", 1)))


@lru_cache(8)
def _render_cached_window_panel(view: StoreView, query: ViewQuery, version: str) -> str:
    """Render the window panel once for all viewers. `version` is only part of the cache key."""
    return serialize_panel(build_window_panel(ViewState(view, query)))
