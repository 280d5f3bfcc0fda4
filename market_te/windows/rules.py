"""The arithmetic of sliding windows, shared by the monitor, the store and `rolling`.

Ends and lengths may be in any one unit: ns in the monitor and the store, and bins in `rolling`.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

# A predecessor that ended this many steps too early, as before a night, is not used.
_MAX_PREDECESSOR_AGE_STEPS = 3


def list_step_ends(step: int, after: int, until: int) -> range:
    """Return the multiples of `step` in (`after`, `until`], which are where windows end."""
    return range((after // step + 1) * step, until + 1, step)


def get_predecessor_range(end: int, window_length: int, step: int) -> tuple[int, int]:
    """Return the inclusive range of ends of the recent windows that do not overlap a given one.

    Args:
        end: The end of the given window.
        window_length: The length of each window.
        step: The distance between consecutive windows.
    """
    latest_end = end - window_length
    return latest_end - _MAX_PREDECESSOR_AGE_STEPS * step + 1, latest_end


def list_ends_descending(ends: Sequence[int], first: int, last: int) -> Sequence[int]:
    """Return those of the sorted `ends` that are in [`first`, `last`], the latest first."""
    return ends[bisect_left(ends, first) : bisect_right(ends, last)][::-1]
