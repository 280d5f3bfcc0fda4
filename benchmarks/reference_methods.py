"""The reference methods for recorded data. `values` is always (bin, ticker)."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from peer_methods import LAGS
from scipy import signal, special, stats

from market_te.core.cpu import count_available_cores
from market_te.estimation.baselines.nearest_neighbours import NEIGHBOUR_COUNT

AUTOREGRESSION_HALF_LIVES = (0.1, 1.5, 6, 30)  # bins
REGRESSION_LAGS = 5


def standardize_values(values):
    """Return (ticker, bin) z-scores of log counts, or of changes winsorized at the 90% quantile."""
    if values.min() >= 0:
        return stats.zscore(np.log1p(values)).T
    limits = np.nanquantile(np.where(values != 0, np.abs(values), np.nan), 0.9, axis=0)
    return stats.zscore(values.clip(-limits, limits)).T


def compute_exponential_averages(series, half_lives):
    """Return (ticker, half-life, bin) z-scores of moving averages of the past of `series`."""
    decays = 0.5 ** (1 / np.array(half_lives))
    smoothed = [signal.lfilter([0, 1], [1, -decay], series) for decay in decays]
    return stats.zscore(np.stack(smoothed, axis=1), axis=-1)


def run_innovation_correlation(values):
    """Correlate each source's recent innovations with each target's next. Return |z| and p."""
    series = standardize_values(values)
    averages = compute_exponential_averages(series, AUTOREGRESSION_HALF_LIVES)
    slopes = np.linalg.solve(averages @ averages.mT, averages @ series[..., None])
    innovations = series - (slopes.mT @ averages)[:, 0]
    recent = compute_exponential_averages(innovations, [1])[:, 0]
    squares = np.square(innovations)
    variance = np.maximum(np.square(recent) @ squares.T, squares.sum(axis=1))
    z = recent @ innovations.T / np.sqrt(variance)
    np.fill_diagonal(z, np.nan)
    return np.abs(z), 2 * special.ndtr(-np.abs(z))


def run_short_regression(values):
    """Return each pair's Gaussian TE from `REGRESSION_LAGS` lags of both, and its F test's p."""
    series = standardize_values(values)
    present = series[:, REGRESSION_LAGS:]
    past = np.stack(
        [series[:, REGRESSION_LAGS - lag : -lag] for lag in range(1, REGRESSION_LAGS + 1)], axis=1
    )
    row_count, past_grams = present.shape[1], past @ past.mT
    te = np.empty((len(series),) * 2)
    for target, own_past in enumerate(past):
        # Frisch–Waugh–Lovell: both the response and each source's lags are net of the own past.
        inverse = np.linalg.inv(past_grams[target])
        residual = present[target] - own_past @ present[target] @ inverse @ own_past
        shared = past @ own_past.T
        grams = past_grams - shared @ inverse @ shared.mT
        grams[target] = past_grams[target]  # the target's own would be singular
        covariances = past @ residual
        explained = np.vecdot(covariances, np.matvec(np.linalg.inv(grams), covariances))
        te[:, target] = -np.log(1 - explained / (residual @ residual)) / 2
    np.fill_diagonal(te, np.nan)
    degrees_of_freedom = row_count - 2 * REGRESSION_LAGS - 1
    f_statistic = np.expm1(2 * te) * degrees_of_freedom / REGRESSION_LAGS
    return te, special.fdtrc(REGRESSION_LAGS, degrees_of_freedom, f_statistic)


def run_fast_knn(values, targets):
    """Return the `knn` baseline's TE into `targets`, several times faster. `values` has no gaps.

    The Chebyshev distance between two lag vectors is a running maximum along a diagonal of the
    distances between single values. Jitter breaks the ties.
    """
    rng, row_count = np.random.default_rng(0), len(values) - LAGS
    series = (stats.zscore(values) + 1e-3 * rng.normal(size=values.shape)).T.astype(np.float32)
    jitter = 1e-4 * rng.random((3, row_count, row_count), np.float32)
    jitter[:, *np.diag_indices(row_count)] = 0
    target_distances = {
        target: _compute_distances(series[target]) + jitter[:2] for target in targets
    }
    te = np.full((len(series),) * 2, np.nan)

    def estimate_source(source):
        source_past = _compute_distances(series[source])[1] + jitter[2]
        for target, (present, target_past) in target_distances.items():
            if target == source:
                continue
            with_present = np.maximum(present, target_past)
            both_pasts = np.maximum(source_past, target_past)
            joint = np.partition(np.maximum(with_present, both_pasts), NEIGHBOUR_COUNT, axis=1)
            radius = joint[:, NEIGHBOUR_COUNT, None]
            terms = [
                special.digamma(np.sum(distances < radius, axis=1)).mean()
                for distances in (target_past, with_present, both_pasts)
            ]
            te[source, target] = special.digamma(NEIGHBOUR_COUNT) + terms[0] - terms[1] - terms[2]

    with ThreadPoolExecutor(count_available_cores()) as pool:
        list(pool.map(estimate_source, range(len(series))))
    return te


def _compute_distances(series):
    """Return the distances between the rows' present values, and between their lag vectors."""
    pointwise = np.abs(series[:, None] - series)
    maximum, lag_count = pointwise[:-1, :-1], 1
    while lag_count < LAGS:
        step = min(lag_count, LAGS - lag_count)
        maximum = np.maximum(maximum[step:, step:], maximum[:-step, :-step])
        lag_count += step
    return pointwise[LAGS:, LAGS:], maximum
