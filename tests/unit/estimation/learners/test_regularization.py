"""Augmentation by perturbed inputs, and hyperparameter selection by the consistency penalty."""

from dataclasses import dataclass

import numpy as np
import pytest

from market_te.config.method import parse_method
from market_te.estimation.learners.regularization import Perturber


@dataclass
class SineModel:
    """A model whose score rises, and whose smoothness falls, with its `frequency`."""

    frequency: float

    @property
    def score(self):
        return self.frequency / 1000

    def predict(self, points):
        return np.sin(self.frequency * points[:, 0])


def make_perturber(points, **options):
    return Perturber(points, parse_method(**options).resolve_defaults(is_count=True))


def simulate_clusters():
    """Return 300 points in five tight clusters, and each point's cluster."""
    rng = np.random.default_rng(0)
    clusters = rng.integers(5, size=300)
    return 10 * rng.normal(size=(5, 6))[clusters] + 0.1 * rng.normal(size=(300, 6)), clusters


@pytest.mark.parametrize("hashing", ["random", "learned"])
def test_lsh_augmentation_mixes_inputs_and_labels_within_bin(hashing):
    points, clusters = simulate_clusters()
    perturber = make_perturber(points, regularizer="lsh-a", hashing=hashing, perturbations=4)
    inputs, labels = perturber.sample_training_rows(np.c_[clusters, points[:, 0]])
    assert len(inputs) == 300 * 5
    assert np.mean(np.isclose(labels[:, 0], clusters.repeat(5))) > 0.99
    np.testing.assert_allclose(labels[:, 1], inputs[:, 0])
    is_unchanged = np.isclose(inputs, points.repeat(5, axis=0), atol=1e-9, rtol=0).all(axis=1)
    assert 0.3 < np.mean(~is_unchanged) <= 0.8


def test_gaussian_augmentation_perturbs_inputs_and_keeps_labels():
    points, clusters = simulate_clusters()
    perturber = make_perturber(points, regularizer="gn-a")
    inputs, labels = perturber.sample_training_rows(clusters[:, None])
    np.testing.assert_array_equal(labels[:, 0], clusters.repeat(4))
    assert np.std((inputs[1::4] - points) / points.std(axis=0)) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("regularizer", ["lsh-rc", "none"])
def test_training_rows_are_unchanged_without_augmentation(regularizer):
    points, clusters = simulate_clusters()
    perturber = make_perturber(points, regularizer=regularizer)
    inputs, _ = perturber.sample_training_rows(clusters[:, None])
    np.testing.assert_array_equal(inputs, points)


@pytest.mark.parametrize(
    ("options", "expected_frequency"),
    [
        ({"penalty": 0}, 50),
        ({"penalty": 1}, 0.1),
        ({"regularizer": "gn-rc", "penalty": 1}, 0.1),
        ({"regularizer": "none"}, 10),
    ],
)
def test_rc_selection_trades_likelihood_against_consistency(options, expected_frequency):
    points, _ = simulate_clusters()
    frequency, _ = make_perturber(points, **options).select_model([10, 0.1, 50], SineModel)
    assert frequency == expected_frequency
