"""Access control: loopback clients only, or HTTP Basic authentication if a password is set."""

import hmac
import os
from functools import partial
from urllib.parse import urlsplit

from flask import Flask, Response, request

from market_te.core.errors import InputError
from market_te.core.network import LOOPBACK_HOSTS

PASSWORD_VARIABLE = "MARKET_TE_PASSWORD"


def install_access_control(server: Flask, host: str) -> None:
    """Check every request to `server`, which will be served on the address `host`.

    Raises:
        InputError: If `host` is not a loopback address and no password is set.
    """
    if password := os.environ.get(PASSWORD_VARIABLE):
        server.before_request(partial(_check_password, password))
    elif host in LOOPBACK_HOSTS:
        server.before_request(_check_loopback_client)
    else:
        raise InputError(f"Serving on host {host} needs a password. Set {PASSWORD_VARIABLE}.")


def _check_password(expected_password: str) -> Response | None:
    """Return a 401 response unless the request has the password. The user name is ignored."""
    password = (request.authorization.password if request.authorization else None) or ""
    if hmac.compare_digest(password.encode(), expected_password.encode()):
        return None
    return Response("A password is required.", 401, {"WWW-Authenticate": 'Basic realm="market_te"'})


def _check_loopback_client() -> Response | None:
    """Return a 403 response unless both the client and the Host header are loopback.

    The Host header is checked against DNS rebinding, where another site resolves to 127.0.0.1.
    """
    if (
        request.remote_addr in LOOPBACK_HOSTS
        and urlsplit(f"//{request.host}").hostname in LOOPBACK_HOSTS
    ):
        return None
    return Response(f"Only this machine is served unless {PASSWORD_VARIABLE} is set.", 403)
