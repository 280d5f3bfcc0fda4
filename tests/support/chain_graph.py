"""Estimates of a small causal chain, for tests of figures."""

from functools import cache

import numpy as np
import polars as pl

from market_te import influence


@cache
def estimate_chain(seed=0, a_to_d_coefficient=0.5):
    """Estimate A → B at lag 1, B → C at lag 2 with a negative sign, and A → D at lag 1."""
    a, b, c, d = np.random.default_rng(seed).normal(size=(4, 3000))
    b += 0.8 * np.roll(a, 1)
    c -= 0.8 * np.roll(b, 2)
    d += a_to_d_coefficient * np.roll(a, 1)
    return influence(pl.DataFrame({"A": a, "B": b, "C": c, "D": d}), "gbm", lags=5)
