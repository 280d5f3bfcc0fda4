"""The Dash app.

The browser owns the view's state (`assets/view.js`), and fetches each panel from `routes`.
"""

import os
from pathlib import Path

from dash import Dash, Input
from flask import Flask

from market_te.dashboard.access_control import install_access_control
from market_te.dashboard.page import build_page
from market_te.dashboard.routes import register_routes
from market_te.dashboard.store_view import StoreViewProvider


def create_app(store: str | os.PathLike[str], host: str = "127.0.0.1") -> Flask:
    """Create the dashboard's WSGI application.

    Args:
        store: The store's directory. The store does not have to exist yet.
        host: The address that the application will be served on.

    Raises:
        InputError: If `host` is not a loopback address and `MARKET_TE_PASSWORD` is not set.
    """
    server = Flask(__name__)
    install_access_control(server, host)
    register_routes(server, StoreViewProvider(Path(store).expanduser()))
    app = Dash(
        __name__,
        server=False,
        title="market_te",
        update_title="",
        enable_mcp=False,
        compress=True,
        external_scripts=["plotly.js"],
        # The scripts are ES modules. The callback below imports them once the layout is rendered.
        assets_ignore=r"\.js$",
    )
    app.layout = build_page()
    app.clientside_callback("() => { import('./assets/view.js'); }", Input("page", "id"))
    app.init_app(server)
    return server
