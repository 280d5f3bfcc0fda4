"""Simulated quotes of six tickers, with one planted shock and one planted edge."""

from functools import cache

import numpy as np
import polars as pl

from market_te import open_store
from market_te.core.time import MILLISECOND
from tests.support.commands import run_cli
from tests.support.market_data import OPEN_NS, SECOND

TICKERS = "ABCDEF"
TOTAL_SECONDS = 1800
# A, B and C jump in this second, and D follows 20 seconds later.
SHOCK_SECOND = 610
# From this second on, F repeats the moves of E two seconds later.
EDGE_SECOND = 1200
# Two windows, which take a few milliseconds each.
MID_SIGNAL = {"window": "10m", "step": "15m", "lags": 3, "estimator": "granger"}
MID_CONFIG = '[signals.mid]\nwindow = "10m"\nstep = "15m"\nlags = 3\nestimator = "granger"\n'
EDGE_RULE_CONFIG = f'{MID_CONFIG}[alerts.pair]\nkind = "edge"\nsignal = "mid"\n'


@cache
def generate_event_quotes() -> pl.DataFrame:
    """Return one quote per ticker and second from `OPEN_NS`, with times in ns."""
    rng = np.random.default_rng(0)
    moves = rng.choice([-1.0, 0.0, 1.0], (TOTAL_SECONDS, len(TICKERS)))
    moves[SHOCK_SECOND, :3] -= 40
    moves[SHOCK_SECOND + 20, 3] -= 25
    moves[EDGE_SECOND:, 5] = np.roll(moves[:, 4], 2)[EDGE_SECOND:]
    mids = 100 + 0.01 * moves.cumsum(axis=0).ravel()
    offsets_ns = np.sort(rng.integers(1, 1000, moves.shape), axis=1) * MILLISECOND
    times_ns = OPEN_NS + np.arange(TOTAL_SECONDS)[:, None] * SECOND + offsets_ns
    prices = {"bid": (mids - 0.01).round(2), "ask": (mids + 0.01).round(2)}
    return pl.DataFrame({"time": times_ns.ravel(), "ticker": [*TICKERS] * TOTAL_SECONDS, **prices})


def select_quotes(start_second=0, end_second=TOTAL_SECONDS):
    """Return the quotes of the seconds `[start_second, end_second)` after `OPEN_NS`."""
    seconds = (pl.col("time") - OPEN_NS) // SECOND
    return generate_event_quotes().filter(seconds.is_between(start_second, end_second, "left"))


def analyze_quotes(directory, quotes, config=EDGE_RULE_CONFIG, status=0):
    """Analyze `quotes` into the store in `directory`, and return that store and the output."""
    quotes.write_parquet(directory / "quotes.parquet")
    (directory / "c.toml").write_text(config)
    output = run_cli("analyze", "quotes.parquet", "--config=c.toml", cwd=directory, status=status)
    return open_store(directory / "market-te-store"), output
