"""The input and the output of an estimator."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from market_te.config.method import EstimationMethod
from market_te.core.array_types import BoolArray, FloatArray, IntArray

# Sentinels that stand where a ticker's index is expected.
MARKET_INDEX, NO_TICKER_INDEX = -1, -2
# With this many tickers or fewer, one pair is too large a part of any structure that pairs share.
MAX_SMALL_UNIVERSE_SIZE = 8
# A window of more values than this needs about 1 GB or more, which threads can share.
_MAX_VALUES_FOR_PROCESSES = 1_000_000
type ConditioningSet = Literal["market"] | tuple[int, ...]


@dataclass(frozen=True)
class EstimationInput:
    """One validated window.

    Attributes:
        values: (series, time), NaN where missing. Every series is eligible for estimation. The
            last series are the targets; if the sources are another measure, they come first.
        pair_mask: [source, target], true for the pairs to estimate.
        phase: (time,), each bin's position in the cycle of `period`, or None.
        given: "market", or the indices of the series to condition on.
        method: The estimator and its options, with defaults resolved.
        thread_count: The number of cores to use.
    """

    values: FloatArray
    pair_mask: BoolArray
    phase: IntArray | None
    given: ConditioningSet
    method: EstimationMethod
    thread_count: int

    @property
    def is_memory_bound(self) -> bool:
        """Whether saving memory is worth a few percent of the run time."""
        return self.values.size > _MAX_VALUES_FOR_PROCESSES

    @property
    def first_target_index(self) -> int:
        """The row of `values` that holds the first target."""
        return len(self.values) - self.pair_mask.shape[1]


@dataclass(frozen=True)
class PairwiseMatrices:
    """An estimator's matrices [source, target], before false discovery rate control.

    `fields.PairFields` defines them. `lead_p_value` is the p-value behind `lead_q_value`.
    """

    te: FloatArray
    normalized: FloatArray
    p_value: FloatArray
    standard_error: FloatArray
    lead_p_value: FloatArray
    lag: IntArray
    sign: IntArray
    modelled: BoolArray

    @classmethod
    def create_empty(cls, ticker_count: int) -> PairwiseMatrices:
        """Return square matrices of side `ticker_count` in which no pair is estimated."""
        shape = (ticker_count, ticker_count)
        te, normalized, p_value, standard_error, lead_p_value = np.full((5, *shape), np.nan)
        lag, sign = np.zeros((2, *shape), np.int64)
        modelled = np.zeros(shape, np.bool_)
        return cls(te, normalized, p_value, standard_error, lead_p_value, lag, sign, modelled)

    def select_source_rows(self) -> PairwiseMatrices:
        """Drop the rows of series that are only conditioned on, which leaves square matrices."""
        return PairwiseMatrices(*(matrix[: matrix.shape[1]] for matrix in vars(self).values()))


@dataclass(frozen=True)
class DirectMatrices:
    """The direct graph.

    Attributes:
        matrices: Conditional on the factors and on each target's other parents.
        via: [source, target], the mediating ticker's index, MARKET_INDEX or NO_TICKER_INDEX.
        twin: [source, target], the index of its near copy, MARKET_INDEX or NO_TICKER_INDEX.
    """

    matrices: PairwiseMatrices
    via: IntArray
    twin: IntArray

    @classmethod
    def from_pairwise(cls, pairwise: PairwiseMatrices) -> DirectMatrices:
        """Return the direct graph where nothing can be conditioned on, which equals `pairwise`."""
        no_ticker = np.full(pairwise.te.shape, NO_TICKER_INDEX)
        return cls(pairwise, no_ticker, no_ticker)


@dataclass(frozen=True)
class EstimationOutput:
    """The pairwise graph, and the direct graph if the two-stage pipeline was used."""

    pairwise: PairwiseMatrices
    direct: DirectMatrices | None = None

    @classmethod
    def create_empty(cls, ticker_count: int, has_direct: bool) -> EstimationOutput:
        """Return no estimates for `ticker_count` tickers, with a direct graph if `has_direct`."""
        pairwise = PairwiseMatrices.create_empty(ticker_count)
        return cls(pairwise, DirectMatrices.from_pairwise(pairwise) if has_direct else None)
