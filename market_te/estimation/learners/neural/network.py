"""An encoder with a linear head, trained by minibatch gradient descent."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray
from market_te.estimation.learners.neural.layers import AdamW, DenseLayer, EncoderFactory
from market_te.estimation.learners.neural.torch_runtime import select_device, to_tensor

# What the -RC regularizers choose among: (learning rate, weight decay).
HYPERPARAMETERS = ((0.01, 0.1), (0.003, 0.1), (0.01, 3.0))
_PREDICTION_BATCH_SIZE = 1024


class Network(nn.Module):
    """An encoder, a linear head and their optimizer."""

    def __init__(
        self,
        create_encoder: EncoderFactory,
        input_shape: tuple[int, int],
        output_count: int,
        method: EstimationMethod,
        hyperparameter_index: int,
    ) -> None:
        """Initialize the weights.

        Args:
            create_encoder: The architecture.
            input_shape: The numbers of channels and of lags.
            output_count: The number of outputs per row.
            method: Gives the seed and the device.
            hyperparameter_index: An index into `HYPERPARAMETERS`.
        """
        super().__init__()
        rng = np.random.default_rng(method.seed)
        self.device = select_device(method.device)
        self.encoder = create_encoder(*input_shape, rng)
        self.head = DenseLayer(self.encoder.feature_count, output_count, rng, init_gain=0.1)
        self.to(self.device)
        self._optimizer = AdamW(self, *HYPERPARAMETERS[hyperparameter_index])

    def forward(self, points: Tensor) -> Tensor:
        """Map `points` (row, channel × lag), with the latest bin first, to (row, output)."""
        return self.head(self.encoder.encode_rows(points)).T

    def train_batches(
        self,
        points: FloatArray,
        labels: FloatArray,
        compute_loss: Callable[[Tensor, Tensor], Tensor],
        batch_size: int,
    ) -> None:
        """Take a gradient step on each batch of rows, in order.

        Args:
            points: (row, channel × lag).
            labels: (row, output).
            compute_loss: A scalar function of a batch's outputs and labels.
            batch_size: The number of rows per step.
        """
        point_batches = to_tensor(points, self.device).split(batch_size)
        label_batches = to_tensor(labels, self.device).split(batch_size)
        for point_batch, label_batch in zip(point_batches, label_batches, strict=True):
            self._optimizer.update_parameters(compute_loss(self(point_batch), label_batch))

    @torch.no_grad()
    def predict(self, points: FloatArray) -> Tensor:
        """Return the outputs (row, output) for `points` (row, channel × lag), on the CPU."""
        batches = to_tensor(points, self.device).split(_PREDICTION_BATCH_SIZE)
        return torch.cat([self(batch) for batch in batches]).cpu()
