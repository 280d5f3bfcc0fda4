"""The z-scores at which moves open a shock or join one."""

from typing import NamedTuple

import numpy as np

from market_te.core.errors import InputError
from market_te.core.time import MINUTE, SECOND

DEFAULT_THRESHOLD = 12.0


class Thresholds(NamedTuple):
    """Absolute z-scores.

    Attributes:
        trigger: One ticker's move, or a group's combined move, opens a shock.
        member: A ticker counts in a group, or follows an origin with which it is correlated.
        unrelated_member: A ticker follows origins with which it is not correlated.
        group_follower: A ticker follows a group with which it is correlated.
    """

    trigger: float
    member: float
    unrelated_member: float
    group_follower: float

    @classmethod
    def from_bin_width(cls, bin_ns: int, threshold: float) -> Thresholds:
        """Return the thresholds for bins of `bin_ns`, in proportion to `threshold`.

        Raises:
            InputError: `threshold` is not a positive number.
        """
        if not 0 < threshold < np.inf:
            raise InputError(f"threshold={threshold} must be a positive z-score.")
        weight = np.interp(np.log(bin_ns), np.log([SECOND, MINUTE]), [0, 1])
        values = np.average([_SECOND_BINS, _MINUTE_BARS], axis=0, weights=[1 - weight, weight])
        return cls(*(values * threshold / DEFAULT_THRESHOLD).tolist())


# Real moves are far from normal, so these are empirical: a handful of shocks on an ordinary day.
# Bars need less, because their tails are thinner and they are tested less often.
_SECOND_BINS = Thresholds(DEFAULT_THRESHOLD, member=5, unrelated_member=8, group_follower=3.6)
_MINUTE_BARS = Thresholds(6.5, member=4, unrelated_member=6, group_follower=3.6)
