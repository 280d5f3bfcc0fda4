"""The contract of an `Encoder`, for each architecture."""

import numpy as np
import pytest
import torch

from market_te.estimation.lag_operators import embed_recent_values
from market_te.estimation.learners.neural.nbeats import NBeats
from market_te.estimation.learners.neural.tcn import TCN

pytestmark = [
    pytest.mark.parametrize("encoder_class", [TCN, NBeats]),
    pytest.mark.parametrize("lags", [1, 2, 5, 64, 120]),
]


def test_encoder_is_causal_with_exact_receptive_field(encoder_class, lags):
    encoder = encoder_class(1, lags, np.random.default_rng(0))
    series = torch.randn(1, 400, generator=torch.manual_seed(0), requires_grad=True)
    used_lags = set()
    for time in range(200, 220):
        [gradient] = torch.autograd.grad(encoder.encode_series(series)[:, time].sum(), series)
        used_lags |= set((time - gradient[0].nonzero()[:, 0]).tolist())
    assert used_lags == set(range(lags))


def test_encode_series_matches_encode_rows(encoder_class, lags):
    rng = np.random.default_rng(0)
    encoder, series = encoder_class(2, lags, rng), rng.normal(size=(2, 300)).astype(np.float32)
    rows = torch.from_numpy(embed_recent_values(series, lags).reshape(300, -1).copy())
    with torch.no_grad():
        expected = encoder.encode_rows(rows).numpy()
        actual = encoder.encode_series(torch.from_numpy(series)).numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4, strict=True)
