"""The `tcn` estimator: a temporal convolutional network, causal and dilated."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from market_te.estimation.learners.neural import training
from market_te.estimation.learners.neural.layers import DenseLayer, Encoder
from market_te.estimation.learners.neural.torch_runtime import to_tensor

# A network of up to three layers needs more channels to have enough ReLU knots to fit a curve.
_HIDDEN_CHANNELS, _SHALLOW_HIDDEN_CHANNELS = 8, 16
# The first layer's knots start within this many standard deviations: 90% of normal inputs.
_MAX_INITIAL_KNOT = 1.6
_INITIALIZATION_SAMPLE_SIZE = 256


class TCN(Encoder):
    """A pointwise layer, then residual convolutions of kernel size 2 with dilations 1, 2, 4, ...

    The last dilation is reduced so that the receptive field is exactly `lags` bins. The features
    are the latest units of every layer, whose receptive fields range from one bin to all.
    """

    def __init__(self, channel_count: int, lags: int, rng: np.random.Generator) -> None:
        depth = (lags - 1).bit_length()
        hidden_channels = _HIDDEN_CHANNELS if depth > 2 else _SHALLOW_HIDDEN_CHANNELS
        # A deep layer mostly encodes distant lags, which seldom matter.
        layer_scales = 32 / np.arange(1, depth + 2) ** 3
        super().__init__(channel_count, lags, np.repeat(layer_scales, hidden_channels))
        self._dilations = [min(1 << level, lags - (1 << level)) for level in range(depth)]
        # The lags that the top unit depends on, ordered so that each layer pairs the first half of
        # its input positions with the second.
        leaf_lags = np.zeros(1, np.int64)
        for dilation in reversed(self._dilations):
            leaf_lags = np.concatenate([leaf_lags, leaf_lags + dilation])
        self._leaf_lags: Tensor = nn.Buffer(torch.from_numpy(leaf_lags))
        self.pointwise = DenseLayer(channel_count, hidden_channels, rng)
        self.layers = nn.ModuleList(
            DenseLayer(2 * hidden_channels, hidden_channels, rng, init_gain=0.7)
            for _ in range(depth)
        )
        noise = rng.normal(size=(channel_count, _INITIALIZATION_SAMPLE_SIZE))
        self._initialize_knots(to_tensor(noise, torch.device("cpu")))

    def forward(self, windows: Tensor) -> Tensor:
        """Map `windows` (channel, lag, row) to (feature, row).

        Only the latest position is needed, so each layer computes half as many as the one before.
        """
        activations = [self.pointwise(windows.index_select(1, self._leaf_lags).flatten(1)).relu_()]
        for layer in self.layers:
            pairs = activations[-1].view(len(activations[0]), 2, -1)
            activations.append(_apply_residual_block(layer, pairs))
        return torch.cat([units[:, : windows.shape[2]] for units in activations])

    def encode_series(self, series: Tensor) -> Tensor:
        """Map `series` (channel, time) to (feature, time), by one pass of dilated convolutions."""
        activations = [self.pointwise(nn.functional.pad(series, (self.lags - 1, 0))).relu_()]
        for layer, dilation in zip(self.layers, self._dilations, strict=True):
            recent, earlier = activations[-1][:, dilation:], activations[-1][:, :-dilation]
            taps = layer.get_parameter("weight").unflatten(1, (-1, 2))
            units = torch.addmm(layer.get_parameter("bias"), taps[..., 0], recent)
            activations.append(units.addmm_(taps[..., 1], earlier).relu_() + recent)
        return torch.cat([units[:, -series.shape[1] :] for units in activations])

    @torch.no_grad()
    def _initialize_knots(self, noise: Tensor) -> None:
        """Put each ReLU's knot within the range of its inputs, so that none starts out linear."""
        weight = self.pointwise.weight.div_(self.pointwise.weight.norm(dim=1, keepdim=True))
        knots = torch.linspace(_MAX_INITIAL_KNOT, -_MAX_INITIAL_KNOT, len(weight))[:, None]
        self.pointwise.bias.copy_(knots * weight[:, :1])
        units = self.pointwise(noise).relu()
        for level, layer in enumerate(self.layers):
            pairs = torch.stack([units, units.roll(1 << level, 1)], dim=1)
            layer.get_parameter("bias").sub_(layer(pairs.flatten(0, 1)).mean(dim=1, keepdim=True))
            units = _apply_residual_block(layer, pairs)


def _apply_residual_block(layer: nn.Module, pairs: Tensor) -> Tensor:
    """Apply `layer` and a skip connection to `pairs` (channel, recent or earlier, position)."""
    return pairs[:, 0] + layer(pairs.flatten(0, 1)).relu_()


fit_fold = partial(training.fit_fold, TCN)
estimate_pairs = partial(training.estimate_pairs, TCN)
