"""The clocks of a live run, which tests replace."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Clock:
    """A pair of time functions, each returning nanoseconds.

    Attributes:
        get_wall_ns: The time since the epoch. It jumps when the system clock is set.
        get_monotonic_ns: A time that never jumps, for measuring durations.
    """

    get_wall_ns: Callable[[], int]
    get_monotonic_ns: Callable[[], int]


SYSTEM_CLOCK = Clock(time.time_ns, time.monotonic_ns)
