"""All series as sources: the only data that a block of targets needs from the other blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from market_te.config.method import EstimationMethod
from market_te.core.array_types import BoolArray, FloatArray
from market_te.core.coverage import find_complete_rows
from market_te.estimation.autoregression.model import AutoregressiveModel, SourceFeatures
from market_te.estimation.conditioning.common_components import CommonComponents
from market_te.estimation.conditioning.factor_analysis import (
    estimate_factor_weights,
    find_factor_copies,
)
from market_te.estimation.inputs.transforms import SIGNED_SQRT, WINSORIZED
from market_te.estimation.interface import ConditioningSet
from market_te.estimation.screening.screener import get_screener
from market_te.estimation.screening.spectra import SourceSpectra


@dataclass(frozen=True)
class SourceSeries:
    """The part of an autoregressive model that is sent to the other workers.

    Attributes:
        values: (time,), the values as given, with NaN where missing.
        features: The series as a source.
        factor_inputs: The version of `features` from which the common series are computed.
    """

    values: FloatArray
    features: SourceFeatures
    factor_inputs: SourceFeatures


def extract_source_series(models: Sequence[AutoregressiveModel]) -> list[SourceSeries]:
    """Return each of `models` as a source, with its features unchanged as the factor inputs."""
    return [SourceSeries(model.series.values, model.features, model.features) for model in models]


class SourcePanel:
    """Every series, prepared as a source under one conditioning set.

    Args:
        given: The indices of the series to condition on, or "market" for the common factors.
        method: The estimator and its options.
        *blocks: The series, in order.

    Attributes:
        series: All series, in order.
        is_non_negative: Whether none has a negative value, as with counts and volatility.
        observed: (series, time), false where missing.
        common: The series that are conditioned on.
        innovations: (series, feature, time), net of their same-bin regression on `common`.
        factor_copies: The indices of the series that are near copies of the factors, such as an
            index. Their `innovations` are left whole, or nothing would remain of them to test.
        innovation_norms: (series,), the Euclidean norms of the WINSORIZED innovations.
        complete_rows: (series, time), true where the bin and all its lags were observed.
        screener: For series of this length.
    """

    def __init__(
        self,
        given: ConditioningSet,
        method: EstimationMethod,
        *blocks: Sequence[SourceSeries],
    ) -> None:
        all_series = [series for block in blocks for series in block]
        self.series, self.method = all_series, method
        self.is_non_negative = not any(np.any(series.values < 0) for series in all_series)
        self.observed: BoolArray = np.array([~np.isnan(series.values) for series in all_series])
        innovations = np.array([series.features.innovations for series in all_series])
        factor_inputs = [series.factor_inputs for series in all_series]
        if given == "market":
            factor_innovations = [features.innovations[SIGNED_SQRT] for features in factor_inputs]
            weights = estimate_factor_weights(np.array(factor_innovations))
        else:
            is_given: BoolArray = np.arange(len(all_series)) == np.array(given)[:, None]
            weights = is_given.astype(np.float32)
        factor_values = np.array([features.values for features in factor_inputs])
        self.common = CommonComponents(
            weights, SourceFeatures(factor_values, innovations), self.observed
        )
        self.innovations = self.common.residualize_innovations(innovations, self.observed)
        self.factor_copies: list[int] = []
        if given == "market":
            whole: FloatArray = innovations[:, WINSORIZED]
            self.factor_copies = find_factor_copies(whole, whole - self.innovations[:, WINSORIZED])
            self.innovations[self.factor_copies] = innovations[self.factor_copies]
        self.innovation_norms: FloatArray = np.linalg.norm(self.innovations[:, WINSORIZED], axis=1)
        self.complete_rows = find_complete_rows(self.observed, method.lags)
        self.screener = get_screener(self.observed.shape[1], method.lags)
        _ = self.spectra  # now, or each thread that shares this panel would compute its own

    def get_features(self, source: int) -> SourceFeatures:
        """Return the values and the net innovations of the series at index `source`."""
        return SourceFeatures(self.series[source].features.values, self.innovations[source])

    @cached_property
    def spectra(self) -> SourceSpectra:
        """The `innovations`, prepared for every lag feature."""
        return self.screener.prepare_sources(self.innovations)

    def release_spectra(self) -> None:
        """Free the cached `spectra`. They are recomputed if they are used again."""
        vars(self).pop("spectra", None)

    def __sizeof__(self) -> int:
        return 3 * self.innovations.nbytes

    def __getstate__(self) -> dict[str, Any]:
        """Omit the spectra: they are several times larger, and quicker to compute than to send."""
        return {name: value for name, value in vars(self).items() if name != "spectra"}
