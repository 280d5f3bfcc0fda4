"""The chunks and windows that a `SlidingWindowBuffer` emits."""

import numpy as np

from market_te.config.signals import build_default_signal
from market_te.preprocessing.binning import Bins
from market_te.windows.buffer import BinChunk, SlidingWindowBuffer
from market_te.windows.builder import SignalWindowBuilder
from market_te.windows.schedule import WindowSchedule
from market_te.windows.window import Window
from tests.support.market_data import OPEN_NS, SECOND


def test_windows_end_on_step_multiples_and_contain_their_own_bins():
    builder = SignalWindowBuilder("mid", build_default_signal("mid"), "AB", 60 * SECOND)
    buffer = SlidingWindowBuffer(builder, WindowSchedule("24/7", "UTC"))
    first_bin, outputs = OPEN_NS // SECOND, []
    for offset, count in ((0, 1000), (1000, 3000), (86_400, 2100)):
        indices = np.arange(first_bin + offset, first_bin + offset + count, dtype=float)
        outputs += buffer.add_bins(Bins(first_bin + offset, np.c_[indices, indices]))
    windows = [output for output in outputs if isinstance(output, Window)]
    ends = [window.end_ns // SECOND - first_bin for window in windows]
    assert ends == [*range(300, 4000, 300), *range(86_700, 88_501, 300)]
    for window in windows:
        expected = np.arange(window.end_ns // SECOND - 3720, window.end_ns // SECOND)
        assert np.all((window.values[:, 0] == expected) | np.isnan(window.values[:, 0]))
    assert windows[5].skip_reason is not None
    assert windows[6].skip_reason is None
    assert windows[12].usable_fraction == 1
    assert windows[-1].usable_fraction == (2100 - 120) / 3600
    chunks = [output for output in outputs if isinstance(output, BinChunk)]
    assert sum(len(chunk.bins.values) for chunk in chunks) == 6100
