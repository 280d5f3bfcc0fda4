"""`detect_changes` on each form of input, and the message for a row."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from market_te import InputError, detect_changes
from market_te.core.time import MILLISECOND, SECOND
from market_te.detection.changes.rows import Change, format_change
from market_te.detection.changes.table import CHANGE_SCHEMA, build_change_table
from tests.support.change_market import add_edge, run_detector, simulate_values

ONSET = 1200
START = datetime(2024, 1, 2, 14, 30, tzinfo=UTC)


@pytest.fixture(scope="module")
def values():
    return add_edge(simulate_values("normal", 1500, 3), 2, 0, 4, slice(ONSET, None))


@pytest.fixture(scope="module")
def expected(values):
    [change] = run_detector(values)
    return change


def make_frame(values, step=timedelta(seconds=1)):
    times = [START + row * step for row in range(len(values))]
    return pl.DataFrame(values, schema=list("012")).with_columns(time=pl.Series(times))


def test_array_is_labelled_by_row_counts(values, expected):
    table = detect_changes(values, lags=10)
    assert table.columns == CHANGE_SCHEMA.names()
    assert table.rows() == [expected]
    assert detect_changes(values[: expected.detected_at], lags=10).equals(table)
    assert detect_changes(values[: expected.detected_at - 1], lags=10).is_empty()


def test_frames_are_labelled_by_times_in_any_row_order(values, expected):
    frame = make_frame(values)
    table = detect_changes(frame.reverse(), lags=10)
    assert table.schema == CHANGE_SCHEMA
    times = [START + timedelta(seconds=row) for row in expected[:2]]
    assert table.rows() == [(*times, *expected[2:])]
    assert detect_changes(frame.to_pandas().set_index("time"), lags=10).equals(table)


def test_trading_days_are_successive_bins(values, expected):
    days = pd.bdate_range("2015-01-01", periods=len(values), tz="UTC")
    [row] = detect_changes(pd.DataFrame(values, index=days), lags=10).rows()
    last_day = days[expected.detected_at - 1]
    assert row == (last_day + timedelta(days=1), days[expected.onset], *expected[2:])


def test_trials_are_successive_sessions(values):
    [row] = detect_changes([values[:ONSET], values[ONSET:]], lags=10).rows(named=True)
    assert (row["source"], row["target"], row["lag"]) == ("2", "0", 4)
    assert ONSET <= row["onset"] <= ONSET + 20 < row["detected_at"] <= len(values)
    frame = make_frame(values)
    table = detect_changes([frame[:ONSET], frame[ONSET:]], lags=10)
    assert table["onset"].to_list() == [START + timedelta(seconds=row["onset"])]


def test_subsecond_counts_get_period_of_monitor():
    values = add_edge(simulate_values("counts", 1500, 3), 2, 0, 4, slice(ONSET, None))
    indices = int(START.timestamp()) * 10 + np.arange(len(values))
    changes = run_detector(values, bin_indices=indices, period=10)
    table = detect_changes(make_frame(values, timedelta(milliseconds=100)), lags=10)
    assert len(table) == 1
    assert table.equals(build_change_table(changes, 100 * MILLISECOND))


def test_sources_are_aligned_by_time(values):
    targets, sources = make_frame(values), make_frame(values)
    targets = targets.with_columns(pl.Series("2", simulate_values("normal", 1500, seed=1)[:, 0]))
    table = detect_changes(targets, lags=10, sources=sources[100:])
    assert table.select("source", "target", "lag").rows() == [("2", "0", 4)]


@pytest.mark.parametrize("row_count", [0, 1, 100])
def test_short_data_gives_empty_table_and_warning(values, caplog, row_count):
    table = detect_changes(values[:row_count])
    assert table.is_empty()
    assert table.columns == CHANGE_SCHEMA.names()
    assert f"the data has {row_count}" in caplog.text


def test_invalid_input_is_rejected(values):
    with pytest.raises(InputError, match="look like price levels"):
        detect_changes(1000 + values.cumsum(axis=0))
    with pytest.raises(InputError, match="Rows must be times"):
        detect_changes(values.T)
    with pytest.raises(InputError, match="lags"):
        detect_changes(values, lags=0)
    with pytest.raises(InputError, match=r"period must be a whole number.*not 2\.5"):
        detect_changes(values, period=2.5)


@pytest.mark.parametrize(
    ("fields", "bin_ns", "message"),
    [
        (
            ("XOM", "CVX", 3, 1, 0.0012, 0.11),
            SECOND,
            "XOM → CVX strengthened, at a lag of 3s: TE rose from 0.001 to 0.110 nats.",
        ),
        (
            ("XOM", None, 2, 1, 0.02, 0.9),
            100 * MILLISECOND,
            "XOM predicts the market more strongly, at a lag of 200ms: "
            "its outflow rose from 0.020 to 0.900 nats.",
        ),
        (
            (None, "CVX", 1, -1, 0.2, 0.0),
            None,
            "CVX follows the market less strongly, at a lag of 1 bin: "
            "TE fell from 0.200 to 0.000 nats.",
        ),
        (
            (None, None, None, 1, 0.016, 0.093),
            SECOND,
            "Connectedness rose from 0.016 to 0.093 nats.",
        ),
    ],
)
def test_message_names_scope_direction_and_levels(fields, bin_ns, message):
    assert format_change(Change(0, 0, *fields)._asdict(), bin_ns) == message
