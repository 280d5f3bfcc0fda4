"""The `nbeats` estimator: N-BEATS (Oreshkin et al. 2020) with generic bases."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from market_te.estimation.learners.neural import training
from market_te.estimation.learners.neural.layers import DenseLayer, Encoder

_BLOCK_COUNT = 3
_HIDDEN_UNIT_COUNT = 32
_COEFFICIENT_COUNT = 8


class NBeats(Encoder):
    """Blocks that each emit forecast coefficients, and subtract a backcast from the next's input.

    A linear head on all the coefficients is the sum of the blocks' forecasts.
    """

    def __init__(self, channel_count: int, lags: int, rng: np.random.Generator) -> None:
        super().__init__(channel_count, lags, np.ones(_BLOCK_COUNT * _COEFFICIENT_COUNT))
        input_count = channel_count * lags
        self.blocks = nn.ModuleList(
            nn.Sequential(
                DenseLayer(input_count, _HIDDEN_UNIT_COUNT, rng),
                nn.ReLU(),
                DenseLayer(_HIDDEN_UNIT_COUNT, _HIDDEN_UNIT_COUNT, rng),
                nn.ReLU(),
                DenseLayer(_HIDDEN_UNIT_COUNT, 2 * _COEFFICIENT_COUNT, rng),
            )
            for _ in range(_BLOCK_COUNT)
        )
        self.backcasts = nn.ModuleList(
            DenseLayer(_COEFFICIENT_COUNT, input_count, rng, init_gain=0.1)
            for _ in range(_BLOCK_COUNT)
        )

    def forward(self, windows: Tensor) -> Tensor:
        """Map `windows` (channel, lag, row) to all blocks' forecast coefficients (feature, row)."""
        residual, features = windows.flatten(0, 1), []
        for block, backcast in zip(self.blocks, self.backcasts, strict=True):
            backcast_coefficients, forecast_coefficients = block(residual).chunk(2)
            residual = residual - backcast(backcast_coefficients)
            features.append(forecast_coefficients)
        return torch.cat(features)


fit_fold = partial(training.fit_fold, NBeats)
estimate_pairs = partial(training.estimate_pairs, NBeats)
