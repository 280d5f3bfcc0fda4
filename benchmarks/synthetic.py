"""Simulated series with known TE. A pair is (source, target, true TE in nats)."""

import numpy as np
from scipy import linalg, signal, stats

ROW_COUNT = 3000
AREAS = ("V1", "LM", "RL", "AL", "AM")
COUPLINGS = {
    "linear": lambda x: 0.7 * x,
    "quadratic": lambda x: 0.7 * x**2,
    "sine": lambda x: 1.5 * np.sin(2 * x),
    "step": lambda x: 3.0 * (x > 1.5),
}


def simulate_binary_channel(rng, strength, lags):
    """The paper's pair: the target copies one source bit at a random lag up to `lags`.

    The bit is flipped with probability (1 - `strength`) / 2.
    """
    flip_probability = (1 - strength) / 2
    source = rng.integers(2, size=ROW_COUNT + lags)
    delayed = np.roll(source, rng.integers(1, lags + 1))
    target = delayed ^ (rng.random(ROW_COUNT + lags) < flip_probability)
    return source, target, np.log(2) - stats.entropy([flip_probability, 1 - flip_probability])


def simulate_distributed_lag(rng, strength, lags):
    """A Gaussian pair in which each of `lags` lags has an equal weight with a random sign."""
    kernel = np.r_[0, rng.choice([-1, 1], lags)] * 1.7 * strength / np.sqrt(lags)
    source, noise = rng.normal(size=(2, ROW_COUNT + 2 * lags))
    target = signal.lfilter(kernel, [1], source) + noise
    covariance = np.correlate(kernel, kernel, "full")[lags:] + signal.unit_impulse(lags + 1)
    restricted_variance = 1 / linalg.inv(linalg.toeplitz(covariance))[0, 0]
    return source[lags:], target[lags:], 0.5 * np.log(restricted_variance)


def simulate_coupled_pair(rng, coupling, lags=120):
    """A pair linked by `COUPLINGS[coupling]` at a random lag up to `lags`.

    The true TE assumes Gaussian errors in both models, as the estimators do.
    """
    source, noise = rng.normal(size=(2, ROW_COUNT + lags))
    target = COUPLINGS[coupling](np.roll(source, rng.integers(1, lags + 1))) + noise
    return source, target, 0.5 * np.log(target.var() / noise.var())


def simulate_poisson_pair(rng, branching_ratio, lags=120):
    """Counts in which each source event triggers `branching_ratio` target events on average."""
    source = rng.poisson(1.0, ROW_COUNT + lags)
    target = rng.poisson(0.4 + branching_ratio * np.roll(source, rng.integers(1, lags + 1)))
    source_pmf = stats.poisson.pmf(np.arange(20), 1.0)
    target_pmfs = stats.poisson.pmf(np.arange(80), 0.4 + branching_ratio * np.arange(20)[:, None])
    conditional_entropy = source_pmf @ stats.entropy(target_pmfs, axis=1)
    return source, target, stats.entropy(source_pmf @ target_pmfs) - conditional_entropy


def simulate_factor_market(rng, signal_name, bin_count, ticker_count=64):
    """Return (bin, ticker) values driven by one persistent factor, so every pair has an edge."""
    factor = signal.lfilter([0.5], [1, -0.85], rng.normal(size=(bin_count, 1)), axis=0)
    if signal_name == "orders":
        return rng.poisson(rng.uniform(0.5, 5, ticker_count) * np.exp(0.6 * factor)).astype(float)
    return np.round(2 * factor + 2 * rng.standard_t(6, (bin_count, ticker_count))) / 200


def simulate_hierarchy(rng, trial_count=25, bin_count=160):
    """Return trials of five areas. A stimulus enters the first, and each drives the next two."""
    activity = np.zeros((trial_count, bin_count, len(AREAS)))
    stimulus = np.exp(-np.square((np.arange(bin_count) - 60) / 15))
    for step in range(12, bin_count):
        drive = rng.normal(size=(trial_count, len(AREAS))) + 0.5 * activity[:, step - 1]
        drive[:, 0] += stimulus[step]
        drive[:, 1:] += 0.4 * np.maximum(activity[:, step - 6, :-1], 0)
        drive[:, 2:] += 0.2 * np.maximum(activity[:, step - 11, :-2], 0)
        activity[:, step] = drive
    return list(activity[:, 12:])


def simulate_network(rng, chaotic, node_count=100, sample_count=10_000):
    """Return the benchmark of Novelli et al. (2019): (sample, node) values and the true edges.

    A node mixes its last value with those of three parents on average, each 1 to 5 steps back. If
    `chaotic`, the mixture goes through the logistic map.
    """
    true_edges = rng.random((node_count, node_count)) < 3 / node_count
    np.fill_diagonal(true_edges, False)
    sources, targets = np.nonzero(true_edges)
    delays, couplings = rng.integers(1, 6, len(sources)), 0.4 / true_edges.sum(axis=0)[targets]
    values = 0.1 * rng.normal(size=(sample_count + 500, node_count))  # 500 steps of burn-in
    values[:5] = rng.random((5, node_count))
    for step in range(5, len(values)):
        parents = np.bincount(targets, couplings * values[step - delays, sources], node_count)
        mixture = 0.5 * values[step - 1] + parents
        values[step] += 4 * mixture * (1 - mixture) if chaotic else mixture
        if chaotic:
            values[step] %= 1
    return values[-sample_count:], true_edges
