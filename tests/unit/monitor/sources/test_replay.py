"""The pace of a replay."""

import numpy as np

from market_te.core.events import RECORD_DTYPE
from market_te.monitor.sources.replay import ReplayStream
from tests.support.market_data import OPEN_NS, SECOND


def test_replay_follows_clock_and_skips_overnight_gap():
    records = np.zeros(5, RECORD_DTYPE)
    records["time"] = OPEN_NS + np.array([0, 5, 25, 80_000, 80_030]) * SECOND
    poll_seconds = [0, 1.9, 2.1, 7, 9, 11, 12.1]
    stream = ReplayStream(
        iter([records]), speed=10, head_start_ns=5 * SECOND, get_seconds=iter(poll_seconds).__next__
    )
    assert [len(stream.poll_events()) for _ in poll_seconds] == [2, 0, 1, 0, 1, 0, 1]
    assert stream.is_finished
