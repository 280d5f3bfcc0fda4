"""The web dashboard of a store.

It never writes to the store. It displays stored windows and values derived from them, and it also
estimates: the "Day so far" panel pools the day's stored bins in one extra worker process (see
`intraday_estimate`), and the "Pair" panel computes z-scores by lag from a window's bins.
"""

from market_te.dashboard.app import create_app

__all__ = ["create_app"]
