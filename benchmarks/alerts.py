"""The `consistency` alert rule on a recorded day, unchanged and with tickers permuted at 13:00.

python benchmarks/alerts.py STORE    STORE has the day, analyzed with configs/taq.toml
"""

import sys
from functools import partial

import numpy as np
from common import format_table, update_docs

from market_te import open_store
from market_te.config.sections import AlertRule
from market_te.core.time import HOUR, MINUTE
from market_te.monitor.alerts.conditions import ConsistencyBreakdownCondition
from market_te.windows.builder import SignalWindowBuilder

CHANGE_OFFSET_NS = 210 * MINUTE  # from the open at 09:30 to 13:00


def permute_tickers(values, start):
    """Permute the columns of `values` (bin, ticker) in place, from the row `start` on."""
    values[start:] = values[start:, np.random.default_rng(0).permutation(values.shape[1])]


def iter_triggering_ends(store, signal_name, window_ends, get_result):
    """Yield those of `window_ends` at which the default condition is met."""
    condition = ConsistencyBreakdownCondition(AlertRule(kind="consistency"))
    for end_ns in window_ends:
        previous_ns = store.find_previous_window_end(signal_name, end_ns)
        if previous_ns and condition(get_result(end_ns), get_result(previous_ns)).is_met:
            yield end_ns


def count_false_alarms(store, signal_name):
    """Count the unchanged windows of `signal_name` that meet the condition."""
    window_ends, get_result = (
        store.list_window_ends(signal_name),
        partial(store.influence, signal_name),
    )
    return len(list(iter_triggering_ends(store, signal_name, window_ends, get_result)))


def measure_detection_delay(store, signal_name):
    """Return the time from the injected change until the rule triggers, as text."""
    signal, tickers = store.manifest.signals[signal_name], store.manifest.tickers
    start_ns, stop_ns = store.find_bin_span(signal_name)
    change_ns = start_ns + CHANGE_OFFSET_NS
    values = store.read_bin_values(signal_name, tickers, start_ns, stop_ns)
    permute_tickers(values, CHANGE_OFFSET_NS // signal.bin)
    builder = SignalWindowBuilder(signal_name, signal, tickers, MINUTE)

    def get_result(end_ns):
        if end_ns <= change_ns:
            return store.influence(signal_name, end_ns)
        bins = values[: (end_ns - start_ns) // signal.bin][-builder.row_count :]
        return builder.build_window(end_ns, bins).estimate_influence(signal)

    window_ends = [
        end_ns for end_ns in store.list_window_ends(signal_name) if abs(end_ns - change_ns) <= HOUR
    ]
    fired_ns = next(iter_triggering_ends(store, signal_name, window_ends, get_result), None)
    return "never" if fired_ns is None else f"{(fired_ns - change_ns) // MINUTE} min"


if __name__ == "__main__":
    store = open_store(sys.argv[1])
    false_alarms = sum(count_false_alarms(store, name) for name in store.select_signals())
    delays = [measure_detection_delay(store, name) for name in ("mid", "orders")]
    header = ["Windows that fire on the unchanged day", "Delay for `mid`", "Delay for counts"]
    update_docs("alerts.md", "alerts", format_table(header, [[false_alarms, *delays]]))
