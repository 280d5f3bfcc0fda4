"""The check that an effect is not explained by the targets' own past, such as a shared timer."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from market_te.core.array_types import FloatArray
from market_te.detection.changes.innovations import PRIOR_ENERGY, fill_missing
from market_te.detection.changes.levels import estimate_te_matrix

# Noise passes this at one of 2,000 lags.
_MIN_AUTOCORRELATION_Z = 3.5
_MIN_RETAINED_SHARE = 0.5


def is_explained_by_own_past(source: FloatArray, targets: FloatArray) -> bool:
    """Return whether the targets' own lags remove most of their TE from `source`.

    The innovations come from a model of earlier bins, with few single lags. Two tickers that begin
    to quote on a timer would predict each other in them, though each predicts itself as well.

    Args:
        source: (bin,), the lagged innovations, with NaN where missing.
        targets: (target, lags + bin) innovations, which start `lags` bins earlier.
    """
    source = fill_missing(source)
    te, partial_te = np.sum([_estimate_te(source, row) for row in fill_missing(targets)], axis=0)
    return bool(partial_te < _MIN_RETAINED_SHARE * te)


def _estimate_te(source: FloatArray, target: FloatArray) -> FloatArray:
    """Return the TE from `source` to `target`, and the same given the target's significant lags."""
    pair = np.array([source, target[-len(source) :]])
    own_past = target[:-1]
    deviation = (pair[1] @ pair[1] + PRIOR_ENERGY) / np.sqrt(len(source))
    is_significant = np.abs(np.correlate(own_past, pair[1])) > _MIN_AUTOCORRELATION_Z * deviation
    regressors = sliding_window_view(own_past, len(source))[is_significant]
    gram = regressors @ regressors.T + PRIOR_ENERGY * np.eye(len(regressors))
    residuals: FloatArray = pair - np.linalg.solve(gram, regressors @ pair.T).T @ regressors
    return np.diagonal(estimate_te_matrix(*np.stack([pair, residuals], axis=1)))
