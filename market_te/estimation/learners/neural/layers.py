"""The building blocks of the networks: a linear layer, an optimizer and the encoder interface."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from market_te.core.array_types import FloatArray

_ADAM_OPTIONS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


class DenseLayer(nn.Module):
    """A linear layer on channels-first data."""

    def __init__(
        self, input_count: int, output_count: int, rng: np.random.Generator, init_gain: float = 1.0
    ) -> None:
        """Initialize the weights from a normal distribution (LeCun), and the biases to 0.

        Args:
            input_count: The number of input channels.
            output_count: The number of output channels.
            rng: The source of the weights, so that torch's global generator is not used.
            init_gain: A factor on the weights' standard deviation.
        """
        super().__init__()
        weight = rng.normal(0, init_gain / np.sqrt(input_count), (output_count, input_count))
        self.weight = nn.Parameter(torch.tensor(weight, dtype=torch.float32))
        self.bias = nn.Parameter(torch.zeros(output_count, 1))

    def forward(self, values: Tensor) -> Tensor:
        """Map `values` (input channel, row) to (output channel, row)."""
        return torch.addmm(self.bias, self.weight, values)


class AdamW:
    """torch's functional AdamW. Its `Optimizer` class would load the compiler: 110 MB a process."""

    def __init__(self, model: nn.Module, learning_rate: float, weight_decay: float) -> None:
        self._parameters: list[Tensor] = list(model.parameters())
        self._first_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._step_counts = [parameter.new_zeros(()) for parameter in self._parameters]
        self._learning_rate, self._weight_decay = learning_rate, weight_decay

    def update_parameters(self, loss: Tensor) -> None:
        """Take one gradient step on the scalar `loss`."""
        gradients = list(torch.autograd.grad(loss, self._parameters, materialize_grads=True))
        with torch.no_grad():
            adamw(
                self._parameters,
                gradients,
                self._first_moments,
                self._second_moments,
                [],  # AMSGrad's running maxima
                self._step_counts,
                lr=self._learning_rate,
                weight_decay=self._weight_decay,
                **_ADAM_OPTIONS,
            )


class Encoder(nn.Module):
    """A network that maps the latest bins of some channels to features for a linear head.

    Attributes:
        channel_count: The number of input series.
        lags: The number of bins that it reads of each.
        prior_scales: (feature,), the relative prior standard deviation of each head coefficient.
    """

    def __init__(self, channel_count: int, lags: int, prior_scales: FloatArray) -> None:
        super().__init__()
        self.channel_count, self.lags, self.prior_scales = channel_count, lags, prior_scales

    @property
    def feature_count(self) -> int:
        """The number of output features."""
        return len(self.prior_scales)

    @property
    def device(self) -> torch.device:
        """The device of the parameters."""
        return next(self.parameters()).device

    def forward(self, windows: Tensor) -> Tensor:
        """Map `windows` (channel, lag, row), with the latest bin first, to (feature, row)."""
        raise NotImplementedError

    def encode_rows(self, points: Tensor) -> Tensor:
        """Map `points` (row, channel × lag) to (feature, row)."""
        return self(points.T.unflatten(0, (self.channel_count, self.lags)))

    def encode_series(self, series: Tensor) -> Tensor:
        """Map `series` (channel, time) to (feature, time), from the bins up to each time."""
        padded = nn.functional.pad(series, (self.lags - 1, 0))
        return self(padded.unfold(1, series.shape[1], 1).flip(1))


# Takes the number of channels, the number of lags and the source of the initial weights.
type EncoderFactory = Callable[[int, int, np.random.Generator], Encoder]
