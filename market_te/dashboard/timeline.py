"""The data of the day selector and the window slider."""

from typing import Any

import polars as pl

from market_te.analysis.summaries.detections import DetectionQuery
from market_te.core.time import DAY, MILLISECOND
from market_te.dashboard.store_view import StoreView
from market_te.dashboard.view_state import ViewState

_MAX_TICK_LABELS = 6


def build_timeline(state: ViewState) -> dict[str, Any]:
    """Return the timeline of the day that contains the window of `state`. Times are in ms.

    Returns:
        `day`: that day's name. `days`: each day's first window end. `ends`: that day's window ends.
        `marks`: the time and text of each tick label. `outages`: each outage that overlaps the day.
        `events`: the day's shocks, and its changes in the signal of `state`.
    """
    view, ends_by_day = state.view, state.view.group_window_ends_by_day(state.signal_name)
    day = next(day for day, day_ends in ends_by_day.items() if state.end_ns <= day_ends[-1])
    window_ends = ends_by_day[day]
    label_format = "%Y-%m-%d" if window_ends[-1] - window_ends[0] > DAY else "%H:%M:%S"
    labelled_ends = window_ends[:: len(window_ends) // _MAX_TICK_LABELS + 1]
    day_start_ns, day_end_ns = view.get_day_bounds(window_ends[-1])
    since_ns = 0 if state.signal.spans_days else day_start_ns + 1
    return {
        "day": day,
        "days": {name: day_ends[0] // MILLISECOND for name, day_ends in ends_by_day.items()},
        "ends": [end_ns // MILLISECOND for end_ns in window_ends],
        "marks": [
            (end_ns // MILLISECOND, f"{view.to_local_time(end_ns):{label_format}}")
            for end_ns in labelled_ends
        ],
        "outages": _list_outages(view, window_ends[0] - state.signal.window, day_end_ns),
        "events": _list_events(
            view, DetectionQuery(since_ns, day_end_ns, signal=state.signal_name)
        ),
    }


def _list_events(view: StoreView, query: DetectionQuery) -> list[dict[str, Any]]:
    """Return the `time` of detection, `kind` and `text` of each event that `query` selects."""
    return [
        {
            "time": detection.detected_ns // MILLISECOND,
            "kind": detection.kind,
            "text": detection.text,
        }
        for detection in view.list_detections(query)
    ]


def _list_outages(view: StoreView, since_ns: int, until_ns: int) -> list[dict[str, Any]]:
    """Return the outages that overlap the span. One that has not ended extends to `until_ns`."""
    outages = view.store.outages().with_columns(pl.col("start", "end").to_physical())
    outages = outages.filter(
        pl.col("start") < until_ns, pl.col("end").fill_null(until_ns) > since_ns
    )
    return [
        {
            "start": start_ns // MILLISECOND,
            "end": (end_ns or until_ns) // MILLISECOND,
            "text": f"No data from {view.to_local_time(start_ns):%H:%M:%S}"
            + (f" to {view.to_local_time(end_ns):%H:%M:%S}" if end_ns else "")
            + f": {reason}",
        }
        for start_ns, end_ns, reason in outages.rows()
    ]
