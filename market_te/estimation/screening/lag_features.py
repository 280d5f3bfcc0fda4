"""The functional forms and lag kernels through which a source can act on a target."""

import math
from typing import NamedTuple

from market_te.core.array_types import FloatArray
from market_te.estimation.inputs.transforms import DISCRETIZED, SIGNED_SQRT, WINSORIZED
from market_te.estimation.lag_operators import compute_exponential_sum, compute_lagged_sum

# A source's features are its three transforms, the magnitude of its moves, and its SIGNED_SQRT
# transform again. That last one is tested as it is, and the others by their innovations.
MAGNITUDE, PERSISTENT_LEVEL = 3, 4
type SourceKey = tuple[int, int, float]


class LagFeature(NamedTuple):
    """A distributed-lag regressor, and the transform of the target that it is tested against.

    Attributes:
        source_feature: The index of the source's feature.
        target_transform: The index of the target's transform.
        width: The number of lags that are summed.
        decay: The weight of each lag relative to the one before it. An exponential kernel (below 1)
            starts at lag 1, and a rectangular one at any lag.
        has_interaction: Whether it is multiplied by functions of the target's previous value.
    """

    source_feature: int
    target_transform: int
    width: int = 1
    decay: float = 1.0
    has_interaction: bool = False

    @property
    def is_exponential(self) -> bool:
        """Whether the lag kernel decays exponentially."""
        return self.decay < 1

    @property
    def source_key(self) -> SourceKey:
        """The fields that determine the source's side of the test."""
        return self.source_feature, self.width, self.decay

    def apply_kernel(self, values: FloatArray, lag: int) -> FloatArray:
        """Convolve `values` (..., time) with the lag kernel, starting at `lag` bins."""
        if not self.is_exponential:
            return compute_lagged_sum(values, lag, self.width)
        return compute_exponential_sum(compute_lagged_sum(values, lag), self.width, self.decay)


class LagTerm(NamedTuple):
    """A `lag_feature` whose kernel starts at `lag` bins."""

    lag_feature: LagFeature
    lag: int


LINEAR_LAG_FEATURE = LagFeature(WINSORIZED, WINSORIZED)
LINEAR_LAG_FEATURE_INDEX = 0
# The widths are about threefold apart, so that an effect of any width up to 40 keeps over half of
# its log-likelihood ratio in one of them.
_RECTANGULAR_LAG_FEATURES = (
    LINEAR_LAG_FEATURE,
    LagFeature(WINSORIZED, SIGNED_SQRT),
    LagFeature(WINSORIZED, DISCRETIZED),
    LagFeature(SIGNED_SQRT, SIGNED_SQRT),
    LagFeature(DISCRETIZED, SIGNED_SQRT),
    LagFeature(DISCRETIZED, DISCRETIZED),
    LagFeature(MAGNITUDE, SIGNED_SQRT),
    LagFeature(WINSORIZED, SIGNED_SQRT, has_interaction=True),
    LagFeature(WINSORIZED, WINSORIZED, 3),
    LagFeature(WINSORIZED, WINSORIZED, 8),
    LagFeature(WINSORIZED, WINSORIZED, 24),
)
# Recorded stocks absorb each other's moves with half-lives of about one second.
_HALF_LIFE_BINS = (0.5, 1, 2, 4)
# After this many half-lives, under a thousandth of a kernel's energy is left.
_TRUNCATION_HALF_LIVES = 5


def build_lag_features(lags: int) -> tuple[LagFeature, ...]:
    """Return the lag features that fit into `lags` bins: the rectangular, then the exponential."""
    rectangular = [feature for feature in _RECTANGULAR_LAG_FEATURES if feature.width <= lags]
    exponential = [
        LagFeature(
            SIGNED_SQRT,
            SIGNED_SQRT,
            width=min(math.ceil(_TRUNCATION_HALF_LIVES * half_life), lags),
            decay=0.5 ** (1 / half_life),
        )
        for half_life in _HALF_LIFE_BINS
    ]
    persistent = exponential[-1]._replace(source_feature=PERSISTENT_LEVEL)
    return (*rectangular, *exponential, persistent)
