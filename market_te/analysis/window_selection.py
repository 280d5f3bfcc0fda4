"""Filter the records of stored windows."""

import logging

from market_te.core.errors import InputError
from market_te.estimation.result import NO_DIRECT_GRAPH_MESSAGE
from market_te.store.schema import WindowRecord

_log = logging.getLogger(__name__)


def drop_backfilled_windows(records: list[WindowRecord]) -> list[WindowRecord]:
    """Return one signal's `records` in publication order, except those published after a newer."""
    selected: list[WindowRecord] = []
    for record in sorted(records, key=lambda record: (record.available_at, record.window_end)):
        if not selected or record.window_end > selected[-1].window_end:
            selected.append(record)
    return selected


def select_direct_windows(records: list[WindowRecord]) -> list[WindowRecord]:
    """Return the `records` whose direct graph was estimated, and warn about the others.

    The others would be indistinguishable from windows that have no direct edge.

    Raises:
        InputError: There are windows, and none has a direct graph.
    """
    selected = [record for record in records if record.direct_edges is not None]
    if records and not selected:
        raise InputError(f"These windows have no direct edges. {NO_DIRECT_GRAPH_MESSAGE}")
    if excluded_count := len(records) - len(selected):
        _log.warning("Leaving out %d windows. %s", excluded_count, NO_DIRECT_GRAPH_MESSAGE)
    return selected
