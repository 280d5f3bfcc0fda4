"""Serving the dashboard with waitress, in a background thread."""

import logging
import os
import socket
import threading

from waitress.server import create_server

from market_te.core.errors import InputError
from market_te.dashboard.app import create_app

_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def start_server(store: str | os.PathLike[str], host: str, port: int) -> str:
    """Serve the dashboard until the process exits, and return its URL.

    Args:
        store: The store's directory.
        host: The address to listen on.
        port: The TCP port, or 0 for any free one.

    Raises:
        InputError: If the address cannot be bound, or if it needs a password that is not set.
    """
    app = create_app(store, host)
    is_ipv6 = ":" in host
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(f"Cannot serve on {host}:{port}: {cause}. Try another --port.") from None
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns of each queued request
    server = create_server(app, sockets=[listener], threads=8)
    threading.Thread(target=server.run, name="dashboard", daemon=True).start()
    url_host, bound_port = _LOOPBACK_BY_WILDCARD.get(host, host), listener.getsockname()[1]
    return f"http://[{url_host}]:{bound_port}" if is_ipv6 else f"http://{url_host}:{bound_port}"
