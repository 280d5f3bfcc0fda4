"""Each ticker's same-bin regression on the series that are conditioned on."""

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.estimation.autoregression.least_squares import add_ridge
from market_te.estimation.autoregression.model import SourceFeatures
from market_te.estimation.inputs.transforms import SIGNED_SQRT


class CommonComponents:
    """Common series, which are weighted sums of the tickers, and the tickers' loadings on them.

    Args:
        weights: (common series, ticker). A row sums the tickers into a factor, or selects one.
        features: (ticker, feature, time).
        observed: (ticker, time), false where missing.

    Attributes:
        series: (common series, feature, time).
    """

    def __init__(self, weights: FloatArray, features: SourceFeatures, observed: BoolArray) -> None:
        self._weights = weights
        self.series = SourceFeatures(
            np.tensordot(weights, features.values, 1),
            np.tensordot(weights, features.innovations, 1),
        )
        # Both are (feature, series, time). The moments are means over each ticker's observed bins.
        common = self.series.innovations.swapaxes(0, 1)
        tickers = features.innovations.swapaxes(0, 1)
        bin_counts = observed.sum(axis=1)
        self._gram: FloatArray = (common @ common.mT).astype(np.float64) / observed.shape[1]
        self._covariances: FloatArray = (tickers @ common.mT) / bin_counts[:, None]
        self._variances: FloatArray = np.vecdot(tickers, tickers) / bin_counts
        loadings = np.linalg.solve(add_ridge(self._gram), self._covariances.mT)
        self._loadings: FloatArray = loadings.astype(np.float32)

    def __len__(self) -> int:
        return len(self._weights)

    def compute_variance_share(self, ticker: int) -> float:
        """Return the fraction of the last common series' variance due to index `ticker` alone."""
        return float(self._weights[-1, ticker] ** 2 / self._gram[SIGNED_SQRT, -1, -1])

    def compute_common_component(self, ticker: int) -> SourceFeatures:
        """Return the fitted features of index `ticker`, from common series that include it."""
        loadings = self._loadings[..., ticker]
        return SourceFeatures(
            np.einsum("fs,sft->ft", loadings, self.series.values),
            np.einsum("fs,sft->ft", loadings, self.series.innovations),
        )

    def residualize_innovations(self, innovations: FloatArray, observed: BoolArray) -> FloatArray:
        """Subtract each ticker's regression on leave-one-out common series, computed without it.

        The residual is uncorrelated with any ticker that shares only the factors with it.

        Args:
            innovations: (ticker, feature, time).
            observed: (ticker, time). The result is 0 where this is false.
        """
        if not len(self):
            return innovations
        weights = self._weights.T.astype(np.float64)
        contributions: FloatArray = weights * self._variances[..., None]
        covariances: FloatArray = self._covariances - contributions
        covariance_sum: FloatArray = self._covariances + covariances
        weight_columns, covariance_rows = weights[..., None], covariance_sum[..., None, :]
        correction: FloatArray = weight_columns * covariance_rows / 2
        # A named ticker's series is 0 without that ticker, so only the ridge is left of its row.
        gram: FloatArray = add_ridge(self._gram)[:, None] - correction - correction.mT
        slopes = np.linalg.solve(gram, covariances[..., None])[..., 0].astype(np.float32)
        fitted: FloatArray = (slopes @ self.series.innovations.swapaxes(0, 1)).swapaxes(0, 1)
        # `fitted` uses the full common series. This adds back the ticker's own part of them.
        self_weight: FloatArray = np.vecdot(slopes, self._weights.T).T[..., None]
        scale: FloatArray = 1 + self_weight
        return (innovations * scale - fitted) * observed[:, None]
