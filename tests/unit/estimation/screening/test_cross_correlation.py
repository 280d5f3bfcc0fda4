"""Overlap-save cross-correlation, against plain sums."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from market_te.estimation.screening.cross_correlation import CrossCorrelator, append_quadrature
from tests.support import naive


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 300))
def test_block_fft_matches_direct_sum(seed, lags, row_count):
    sources, targets = np.random.default_rng(seed).normal(size=(2, 3, lags + row_count))
    correlator = CrossCorrelator(lags + row_count, lags)
    source_spectra = correlator.transform_sources(sources)
    target_spectra = correlator.transform_targets(targets)
    expected = np.transpose(
        [
            [naive.compute_cross_correlation(source, target, lags) for target in targets]
            for source in sources
        ]
    )
    all_pairs = correlator.correlate_all(source_spectra, append_quadrature(target_spectra))
    np.testing.assert_allclose(all_pairs, expected, atol=1e-3)
    paired = correlator.correlate_pairs(source_spectra, target_spectra)
    np.testing.assert_allclose(paired[..., 0], expected.diagonal(0, 1, 2), atol=1e-3)
