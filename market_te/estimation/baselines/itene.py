"""The `itene` estimator (Zhang et al. 2019) as the paper uses it: two neural mutual informations.

TE = I(source's past; present, conditioning past) − I(source's past; conditioning past). For each
term a classifier learns to distinguish the real rows from rows with the source permuted. Its
clipped log-odds go into the Donsker–Varadhan bound.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray
from market_te.estimation.baselines import pairwise
from market_te.estimation.interface import EstimationInput, PairwiseMatrices
from market_te.estimation.learners.neural.layers import AdamW, DenseLayer
from market_te.estimation.learners.neural.torch_runtime import (
    limit_torch_threads,
    select_device,
    to_tensor,
)

_HIDDEN_UNIT_COUNT = 64
_BATCH_SIZE = 128
_MAX_EVALUATIONS, _STEPS_PER_EVALUATION = 40, 25
_MAX_EVALUATIONS_WITHOUT_IMPROVEMENT = 5
# Each validation row is paired with this many permuted rows, to reduce the bound's variance.
_VALIDATION_REPEATS = 4
_MAX_LOG_ODDS = 4.0


def estimate_pairs(inputs: EstimationInput) -> PairwiseMatrices:
    """Estimate the TE of each pair in `inputs` as a difference of two mutual informations."""
    with limit_torch_threads():
        return pairwise.estimate_pairs(inputs, lambda sample: partial(_estimate_te, sample))


def _estimate_te(sample: pairwise.TargetSample, source_past: FloatArray) -> float:
    past = sample.conditioning_past.reshape(len(source_past), -1)
    present_and_past = np.column_stack([sample.present, past])
    joint_information = _estimate_mutual_information(source_past, present_and_past, sample.method)
    return joint_information - _estimate_mutual_information(source_past, past, sample.method)


def _estimate_mutual_information(
    source: FloatArray, target: FloatArray, method: EstimationMethod
) -> float:
    """Train on two thirds of the rows, and return the bound at the last third's lowest loss."""
    rng, device = np.random.default_rng(method.seed), select_device(method.device)
    source_tensor, target_tensor = to_tensor(source, device), to_tensor(target, device)
    critic = nn.Sequential(
        DenseLayer(source.shape[1] + target.shape[1], _HIDDEN_UNIT_COUNT, rng),
        nn.ReLU(),
        DenseLayer(_HIDDEN_UNIT_COUNT, _HIDDEN_UNIT_COUNT, rng),
        nn.ReLU(),
        DenseLayer(_HIDDEN_UNIT_COUNT, 1, rng),
    ).to(device)
    optimizer = AdamW(critic, learning_rate=3e-3, weight_decay=0.1)

    def compute_log_odds(rows: Tensor, permuted_rows: Tensor) -> tuple[Tensor, Tensor]:
        joint = critic(torch.cat([source_tensor[rows], target_tensor[rows]], 1).T)
        independent = critic(torch.cat([source_tensor[permuted_rows], target_tensor[rows]], 1).T)
        return joint, independent

    training_count = 2 * len(source) // 3
    validation_rows = np.tile(np.arange(training_count, len(source)), _VALIDATION_REPEATS)
    validation_indices = np.stack([validation_rows, rng.permutation(validation_rows)])
    validation_batch = torch.from_numpy(validation_indices).to(device)
    history: list[tuple[float, float]] = []  # the validation loss and the bound
    for evaluation in range(_MAX_EVALUATIONS):
        indices = rng.integers(training_count, size=(_STEPS_PER_EVALUATION, 2, _BATCH_SIZE))
        for batch in torch.from_numpy(indices).to(device):
            optimizer.update_parameters(_compute_logistic_loss(*compute_log_odds(*batch)))
        with torch.no_grad():
            log_odds = compute_log_odds(*validation_batch)
            loss = _compute_logistic_loss(*log_odds).item()
            history.append((loss, _compute_donsker_varadhan_bound(*log_odds)))
        if evaluation - history.index(min(history)) >= _MAX_EVALUATIONS_WITHOUT_IMPROVEMENT:
            break
    _, bound = min(history)
    return bound


def _compute_logistic_loss(joint: Tensor, independent: Tensor) -> Tensor:
    return nn.functional.softplus(-joint).mean() + nn.functional.softplus(independent).mean()


def _compute_donsker_varadhan_bound(joint: Tensor, independent: Tensor) -> float:
    odds = independent.clamp(-_MAX_LOG_ODDS, _MAX_LOG_ODDS).exp()
    return (joint.mean() - odds.mean().log()).item()
