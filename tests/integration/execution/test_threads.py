"""Windows that are too large for worker processes, and are estimated on threads."""

import time

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from market_te import influence
from market_te.estimation import interface
from market_te.estimation.screening.screener import Screener


@pytest.mark.parametrize("given", [None, "market", "3"])
def test_low_memory_estimate_on_threads_equals_default(monkeypatch, given):
    noise = np.random.default_rng(0).poisson(1.0, (600, 12))
    values = noise + np.roll(noise, (2, 1), (0, 1))
    options = {"lags": 3, "period": 5, "given": given, "regularizer": "none"}
    expected = influence(values, **options).edges(None)
    monkeypatch.setattr(interface, "_MAX_VALUES_FOR_PROCESSES", 0)
    actual = influence(values, threads=2, **options).edges(None)
    assert_frame_equal(actual, expected, check_exact=True)


def test_threads_compute_source_spectra_once_per_graph(monkeypatch):
    source_counts, prepare_sources = [], Screener.prepare_sources

    def prepare_sources_slowly(screener, features, lag_features=()):
        if not lag_features:
            source_counts.append(len(features))
            time.sleep(0.1)  # long enough for another thread to request them too
        return prepare_sources(screener, features, lag_features)

    monkeypatch.setattr(interface, "_MAX_VALUES_FOR_PROCESSES", 0)
    monkeypatch.setattr(Screener, "prepare_sources", prepare_sources_slowly)
    influence(np.random.default_rng(0).poisson(1, (500, 4)), lags=5, threads=2)
    assert source_counts == [4, 4]
