"""Stage two leaves the output of stage one unchanged."""

import numpy as np
import pytest
from scipy import signal

from market_te import influence
from market_te.estimation.pipeline.stages import ScreenedGraph


@pytest.mark.parametrize("ticker_count", [3, 12], ids=["interaction tests", "calibration"])
def test_refinement_does_not_write_to_screening_estimates(monkeypatch, ticker_count):
    rng = np.random.default_rng(0)
    factor = signal.lfilter([1, 0.7], [1], rng.normal(size=(1500, 1)), axis=0)
    values = 0.6 * factor + rng.normal(size=(1500, ticker_count))
    values[:, 1] += np.roll(values[:, 0], 3)
    estimate_pairs, recorded = ScreenedGraph.estimate_pairs, []

    def estimate_read_only(graph, **options):
        recorded.append(estimates := estimate_pairs(graph, **options))
        for matrix in vars(estimates).values():
            matrix.flags.writeable = False
        return estimates

    monkeypatch.setattr(ScreenedGraph, "estimate_pairs", estimate_read_only)
    result = influence(values, "gbm", lags=4, threads=1, regularizer="none")
    assert len(recorded) == 2
    assert result.modelled[0, 1]
    assert np.nanmax(result.te) != np.nanmax(recorded[0].te)
