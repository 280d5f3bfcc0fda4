"""Simulated score statistics."""

from dataclasses import replace

import numpy as np

from market_te.estimation.screening.score_statistics import ScoreStatistics


def simulate_null_statistics(rng, hypotheses, pair_count):
    """Return for `pair_count` pairs the largest of independent z in each band of `hypotheses`."""
    z_by_band = [rng.normal(size=(pair_count, lag_count)) for lag_count in hypotheses.lag_count]
    peaks = [z[np.arange(pair_count), np.abs(z).argmax(axis=1)] for z in z_by_band]
    return replace(ScoreStatistics.create_empty(hypotheses, pair_count), z=np.transpose(peaks))
