"""Settings chosen for minute and daily bars. In the simulated prices, AAA leads BBB by one bar."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from market_te import InputError, bin_events, influence, open_store, read_events
from market_te.analysis.validation import validate_edges
from market_te.config.schema import parse_config
from market_te.config.window_selection import WINDOW_KEYS
from market_te.monitor.preflight import run_preflight
from tests.support.commands import run_cli

TRADING_YEAR = pd.bdate_range("2023-01-03", periods=252)


def write_bars(directory, times):
    directory.mkdir(exist_ok=True)
    leader, noise = np.random.default_rng(0).normal(size=(len(times), 2)).T
    for ticker, changes in (("AAA", leader), ("BBB", noise + 0.7 * np.r_[0, leader[:-1]])):
        closes = 500 + np.cumsum(changes).round(2)
        bars = {"Date": times, "Open": closes, "Close": closes, "Volume": 9}
        pd.DataFrame(bars).to_csv(directory / f"{ticker}.csv", index=False)
    return directory


def make_session_times(day_count, bar_length="1min"):
    opens = pd.bdate_range("2024-03-06", periods=day_count) + pd.Timedelta("9.5h")
    offsets = pd.timedelta_range(0, "389min", freq=bar_length)
    return pd.DatetimeIndex(np.add.outer(opens, offsets).ravel()).tz_localize("America/New_York")


def create_mid_plan(directory, **settings):
    fields = {"data": {"paths": [str(directory)]}, "monitor": {"store": str(directory / ".store")}}
    config = parse_config(fields | {"signals": {"mid": settings}}, "the test")
    with run_preflight(config, require_all_signals=True) as (plan, _):
        return plan


def get_window_settings(plan):
    fields = plan.manifest.signals["mid"].model_dump()
    return tuple(fields[key] for key in WINDOW_KEYS)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (make_session_times(1), ("1m", "390m", "30m", 5)),
        (make_session_times(5), ("1m", "7d", "1d", 30)),
        (make_session_times(20, "5min"), ("5m", "28d", "1d", 5)),
        (make_session_times(100, "1h"), ("1h", "140d", "7d", 1)),
        (pd.date_range("2024-01-01", periods=9000, freq="min"), ("1m", "60h", "6h", 120)),
        (TRADING_YEAR, ("1d", "364d", "28d", 5)),
        (TRADING_YEAR[:212], ("1d", "301d", "7d", 5)),
        (pd.bdate_range("2000-01-03", periods=3000), ("1d", "1456d", "91d", 5)),
        (pd.date_range("2015-01-02", periods=300, freq="W-FRI"), ("7d", "2184d", "91d", 5)),
        (pd.date_range("1990-01-02", periods=300, freq="BME"), ("28d", "9464d", "364d", 5)),
    ],
    ids=lambda value: "-".join(map(str, value)) if isinstance(value, tuple) else "",
)
def test_window_settings_are_fitted_to_bars_and_logged(tmp_path, caplog, times, expected):
    plan = create_mid_plan(write_bars(tmp_path, times))
    assert get_window_settings(plan) == expected
    assert plan.survey.due_counts["mid"]
    assert f"mid has bin {expected[0]}, window {expected[1]}" in caplog.text


def test_explicit_settings_are_preserved_or_rejected(tmp_path):
    write_bars(tmp_path, make_session_times(5))
    plan = create_mid_plan(tmp_path, window="3d", lags=7)
    assert get_window_settings(plan) == ("1m", "3d", "1d", 7)
    assert get_window_settings(create_mid_plan(tmp_path, bin="5m"))[0] == "5m"
    with pytest.raises(InputError, match="1m apart, too coarse for bins of 1s"):
        create_mid_plan(tmp_path, bin="1s")


def test_daily_bars_span_weekends_and_extend_existing_store(tmp_path):
    directory = write_bars(tmp_path / "bars", TRADING_YEAR)
    process = run_cli("analyze", directory, "--estimator", "gbm", cwd=tmp_path)
    assert "bin 1d" in process.stderr
    store = open_store(tmp_path / "market-te-store")
    bins = bin_events(read_events(directory), "mid")
    assert len(bins) == 252
    assert bins["AAA"].null_count() == 1
    result, window_end = store.influence("mid"), store.windows()["window_end"][-1]
    assert result.edges().select("source", "target", "lag").rows() == [("AAA", "BBB", 1)]
    expected = influence(bins.filter(pl.col("time") < window_end), "gbm", lags=5)
    assert result.te[0, 1] == pytest.approx(expected.te[0, 1], rel=0.02)
    assert_frame_equal(store.bins("mid"), bins.drop_nulls())
    assert validate_edges(store, "mid").skill["edges"][0] > 0.1
    write_bars(directory, pd.bdate_range("2023-01-03", periods=300))
    process = run_cli("analyze", directory, "--estimator", "gbm", cwd=tmp_path)
    assert "2 new, 3 already stored" in process.stdout


def test_multiday_window_of_minute_bars_excludes_overnight_changes(tmp_path):
    directory = write_bars(tmp_path / "bars", make_session_times(3))
    run_cli("analyze", directory, "--window", "3d", "--estimator", "gbm", cwd=tmp_path)
    store = open_store(tmp_path / "market-te-store")
    assert store.influence("mid").edges().select("source", "lag").rows() == [("AAA", 1)]
    assert store.bins("mid")["AAA"].count() == 3 * 389
    csv_lines = run_cli("bins", directory, "--signal", "mid", "--bin", "5m").stdout.splitlines()
    assert len(csv_lines) == 1 + len(bin_events(read_events(directory), "mid", bin="5m"))
    assert len(csv_lines) == 1 + 3 * 78
