"""The dashboard as a WSGI application, for use with your own WSGI server.

    MARKET_TE_STORE=DIR waitress-serve --listen 127.0.0.1:8050 dashboards.wsgi:application

It accepts only loopback clients unless MARKET_TE_PASSWORD is set. Then every client must send that
password.
"""

import os

from market_te.dashboard import create_app

application = create_app(os.environ.get("MARKET_TE_STORE", "market-te-store"))
