"""The order, the limit and the disk use of the backlog."""

from contextlib import closing

import numpy as np

from market_te.monitor.backlog import Backlog
from market_te.windows.window import Window


def pop_after_pushing(backlog, signal_ends):
    """Push a window for each (signal name, end), and return them in the order of popping."""
    with closing(backlog):
        for name, end_ns in signal_ends:
            backlog.push(Window(name, end_ns, "AB", np.full((2, 2), end_ns), 1.0))
        windows = [backlog.pop(lambda name: True) for _ in signal_ends]
    return [(window.signal_name, window.values[0, 0]) for window in windows]


def test_signals_alternate_and_newest_window_pops_first():
    order = pop_after_pushing(Backlog(), [("a", 1), ("a", 3), ("b", 1), ("a", 2)])
    assert order == [("a", 3), ("b", 1), ("a", 2), ("a", 1)]


def test_oldest_window_pops_first_without_newest_first():
    order = pop_after_pushing(Backlog(newest_first=False), [("a", 3), ("a", 1), ("a", 2)])
    assert order == [("a", 1), ("a", 2), ("a", 3)]


def test_spill_file_stays_small_under_sustained_overload():
    values, sizes = np.random.default_rng(0).random((100, 2)), []
    with closing(Backlog(max_windows=10)) as backlog:
        for end_ns in range(1, 300):
            backlog.push(Window("a", end_ns, "AB", values + end_ns, 1.0))
            if end_ns % 2:
                assert np.array_equal(backlog.pop(bool).values, values + end_ns)
            sizes.append(backlog.size_bytes)
        assert max(sizes) < 25 * values.nbytes
        assert backlog.pop_earliest_evicted_end() == 2
        assert not backlog.has_evictions
        assert [backlog.pop(bool).end_ns for _ in range(len(backlog))][-2:] == [284, 282]
        assert backlog.size_bytes == 0
