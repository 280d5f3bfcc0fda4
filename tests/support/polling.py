"""Waiting for a condition that another thread or process brings about."""

import time

# Only detects a hang. A step of ten seconds can take minutes while other tests share slow cores.
HANG_TIMEOUT_SECONDS = 300


def wait_until(condition, timeout_seconds=HANG_TIMEOUT_SECONDS):
    """Poll `condition` and return its first truthy result. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout_seconds} s"
        time.sleep(0.03)
    return result
