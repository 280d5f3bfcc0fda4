"""Synthetic quotes of four tickers with known edges, one half hour per day."""

import numpy as np
import polars as pl

from market_te import Influence, Store
from market_te.core.time import DAY
from tests.support.market_data import OPEN_NS, SECOND

SESSION_SECONDS = 1800
MID_SIGNAL_CONFIG = '[signals.mid]\nwindow = "10m"\nstep = "5m"\nlags = 3\nestimator = "gbm"\n'
_HALF_SPREADS = {"A": 0.01, "B": 0.001, "C": 0.01, "D": 0.02}


def generate_quotes(day_index: int, d_follows_c: bool = False) -> pl.DataFrame:
    """Generate one day's quotes, in which B repeats half of A's one-cent move a second later.

    Args:
        day_index: The number of days after `OPEN_NS`, which is also the random seed.
        d_follows_c: Whether D follows C in the same way.
    """
    shocks = np.random.default_rng(day_index).choice([-1, 1], (4, SESSION_SECONDS))
    moves = dict(zip("ABCD", shocks, strict=True))
    for source, target in ("AB", "CD") if d_follows_c else ("AB",):
        moves[target] = moves[target] + 0.5 * np.roll(moves[source], 1)
    times = OPEN_NS + day_index * DAY + np.arange(SESSION_SECONDS) * SECOND + 1000
    tables = []
    for ticker, half_spread in _HALF_SPREADS.items():
        mid = 100 + 0.01 * np.cumsum(moves[ticker])
        prices = {"bid": mid - half_spread, "ask": mid + half_spread}
        tables.append(pl.DataFrame({"time": times, "ticker": ticker, **prices}))
    return pl.concat(tables).sort("time")


def pool_day(store: Store, day_index: int) -> Influence:
    """Pool the signal `mid` of `store` over the day `day_index` days after `OPEN_NS`."""
    return store.pooled("mid", OPEN_NS + day_index * DAY, OPEN_NS + (day_index + 1) * DAY)
