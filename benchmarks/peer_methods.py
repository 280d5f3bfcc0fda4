"""The methods that `compare.py` times. It runs each in a subprocess, to measure its memory.

A method takes (bin, ticker) `values` and the indices of the `targets` to estimate. It returns TE
and p-values, both [source, target].
"""

import sys
import time
from functools import partial

import numpy as np

LAGS = 120


def list_pairs(values, targets):
    """Return (source, target) for each of `targets` and each other column of `values`."""
    return [
        (source, target)
        for target in targets
        for source in range(values.shape[1])
        if source != target
    ]


def allocate_matrices(values):
    """Return NaN matrices for the TE and the p-values of the columns of `values`."""
    return np.full((2, values.shape[1], values.shape[1]), np.nan)


def run_pyinform_scan(values, targets):
    """Plug-in TE on three symbols, maximized over delays, with a Bonferroni-corrected G test."""
    import pyinform
    from scipy import special

    symbols = np.ascontiguousarray(np.sign(values - np.median(values, axis=0)).T, dtype=np.int32)
    symbols -= symbols.min(axis=1, keepdims=True)
    row_count, max_symbol = symbols.shape[1] - LAGS, symbols.max(axis=1)
    te, p_value = allocate_matrices(values)
    for source, target in list_pairs(values, targets):
        # PyInform looks one step back, so each delay is a shift of the source.
        shifted = np.lib.stride_tricks.sliding_window_view(symbols[source], row_count + 1)
        present = symbols[target, -row_count - 1 :]
        te[source, target] = max(pyinform.transfer_entropy(x, present, k=1) for x in shifted)
    te *= np.log(2)  # bits to nats
    degrees_of_freedom = np.outer(max_symbol, max_symbol * (max_symbol + 1))
    p_value[:] = LAGS * special.chdtrc(degrees_of_freedom, 2 * row_count * te)
    return te, p_value


def run_statsmodels_granger(values, targets):
    """The F test on all lags. TE is half the log ratio of the two unbiased residual variances."""
    from statsmodels.tsa.stattools import grangercausalitytests

    te, p_value = allocate_matrices(values)
    for source, target in list_pairs(values, targets):
        tests, fits = grangercausalitytests(values[:, [target, source]], [LAGS])[LAGS]
        restricted, unrestricted, _ = fits
        te[source, target] = max(0.5 * np.log(restricted.scale / unrestricted.scale), 0)
        p_value[source, target] = tests["ssr_ftest"][1]
    return te, p_value


def run_rank_correlation(values, targets):
    """Spearman's correlation at the best lag, as Gaussian information, Bonferroni-corrected."""
    from scipy import special, stats

    ranks = stats.zscore(stats.rankdata(values, axis=0)).astype(np.float32)
    row_count = len(ranks) - LAGS
    products = [np.abs(ranks[LAGS - lag : -lag].T @ ranks[LAGS:]) for lag in range(1, LAGS + 1)]
    correlation = np.minimum(np.max(products, axis=0) / row_count, 0.999).astype(float)
    np.fill_diagonal(correlation, np.nan)
    p_value = LAGS * 2 * special.ndtr(-correlation * np.sqrt(row_count))
    return -0.5 * np.log1p(-(correlation**2)), p_value


def run_paper_recipe(values, targets, estimator):
    """`recipe="paper"`, which has no test. It bypasses `influence`, which takes all targets."""
    from market_te.config.method import parse_method
    from market_te.core.cpu import count_available_cores
    from market_te.estimation.interface import EstimationInput
    from market_te.estimation.pipeline.dispatch import run_estimator

    pair_mask = np.zeros((values.shape[1],) * 2, bool)
    pair_mask[*np.transpose(list_pairs(values, targets))] = True
    method = parse_method(estimator=estimator, recipe="paper").resolve_defaults(estimator == "gbm")
    inputs = EstimationInput(values.T.copy(), pair_mask, None, (), method, count_available_cores())
    te = run_estimator(inputs).pairwise.te
    return te, np.full_like(te, np.nan)


def run_market_te(values, targets, estimator):
    """`influence` with default options. It always estimates all targets."""
    from market_te import influence

    result = influence(values, estimator)
    return result.te, result.p_value


METHODS = {
    "**market_te, `gbm`**": partial(run_market_te, estimator="gbm"),
    "**market_te, `tcn`**": partial(run_market_te, estimator="tcn"),
    "PyInform's scan": run_pyinform_scan,
    "statsmodels' Granger test": run_statsmodels_granger,
    "Lagged rank correlation (not TE)": run_rank_correlation,
    "The paper's GBM recipe": partial(run_paper_recipe, estimator="gbm"),
    "The paper's TCN recipe": partial(run_paper_recipe, estimator="tcn"),
}

if __name__ == "__main__":
    name, target_count, input_path, output_path = sys.argv[1:]
    with np.load(input_path) as data:
        # The pairs run first, so that the timed call excludes the imports.
        pair_te = [METHODS[name](pair, [1])[0][0, 1] for pair in data["pairs"]]
        window = data["window"]
    if "market_te" in name:  # start its worker processes too
        METHODS[name](window[:, :32], [])
    start = time.perf_counter()
    te, p_value = METHODS[name](window, range(int(target_count)))
    seconds = time.perf_counter() - start
    np.savez(output_path, seconds=seconds, te=te, p_value=p_value, pair_te=pair_te)
