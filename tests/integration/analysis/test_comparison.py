"""Comparisons of two pooled graphs."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from market_te import InputError, bin_events, compare, influence, read_events
from market_te.analysis.flows import compute_connectedness
from market_te.analysis.summaries.comparison import format_market_comparison
from tests.support.commands import run_cli
from tests.support.regime_quotes import pool_day


def test_compare_detects_only_regime_change(three_day_store):
    first, second, third = (pool_day(three_day_store, day_index) for day_index in range(3))
    assert compare(first, second)["q_value"].min() > 0.05
    table = compare(second, third)
    assert table.columns[:5] == ["source", "target", "difference", "standard_error", "q_value"]
    assert table.filter(pl.col("q_value") <= 0.05).select("source", "target").rows() == [("C", "D")]
    assert table["difference"][0] == third["C", "D"].te - second["C", "D"].te
    with pytest.raises(InputError, match=r"two results.*second has the type ndarray"):
        compare(first, first.te)


def test_compare_command_reports_changed_pair(three_day_store, tmp_path):
    spans = ("--first", "2024-01-02", "2024-01-04", "--second", "2024-01-04", "2024-01-05")
    for name in ("c.csv", "c.html"):
        process = run_cli(
            "compare", "--store", three_day_store.path, *spans, "--out", tmp_path / name
        )
        assert "Of 12 pairs, 1 rose and 0 fell" in process.stdout
    assert pl.read_csv(tmp_path / "c.csv").row(0)[:3] == ("mid", "C", "D")
    assert "rose (1)" in (tmp_path / "c.html").read_text()


def test_compare_command_accepts_only_disjoint_clock_ranges(three_day_store):
    command = ("compare", "--store", three_day_store.path, "--first", "14:30", "14:45", "--second")
    output = run_cli(*command, "14:45", "15:00").stdout
    assert "None of 12 pairs differs" in output
    assert "nats, which is within its error" in output
    assert "overlap" in run_cli(*command, "14:44", "15:00", status=2).stderr


def test_interleaved_halves_of_recorded_day_do_not_differ(recorded_data_directory):
    bins = bin_events(read_events(recorded_data_directory / "taq/quotes.parquet"), "mid")[:, :25]
    trials = [trial for trial in bins.iter_slices(600) if len(trial) == 600]
    first, second = (influence(trials[offset::2], "gbm", lags=10) for offset in (0, 1))
    assert first.significant > 100
    assert (compare(first, second)["q_value"] <= 0.05).sum() == 0
    assert compare(first, second, scope="market")["q_value"].item() > 0.05


def test_market_scope_finds_small_change_in_all_pairs():
    def estimate(gain, seed):
        rng = np.random.default_rng(seed)
        factor = rng.normal(size=(2000, 1))
        values = rng.normal(size=(2000, 16)) + 0.6 * factor + gain * np.roll(factor, 1)
        return influence(values, "gbm", lags=2)

    first, second, third = estimate(0.2, 0), estimate(0.2, 1), estimate(0.45, 2)
    assert compare(first, second, "market")["q_value"].item() > 0.05
    pairs, market = compare(second, third), compare(second, third, "market")
    assert market.schema == pairs.schema
    row = market.row(0, named=True)
    assert row["source"] is row["target"] is None
    assert row["q_value"] < min(pairs["q_value"].median(), 0.05)
    assert row["second_te"] == pytest.approx(compute_connectedness(third))
    assert format_market_comparison(market).startswith("Connectedness rose from 0.0")
    assert format_market_comparison(compare(third, second, "market")).startswith(
        "Connectedness fell"
    )
    with pytest.raises(InputError, match="scope must be"):
        compare(first, second, "all")


def test_connectedness_rises_with_recorded_sell_off(recorded_data_directory):
    bins = bin_events(read_events(recorded_data_directory / "taq/quotes.parquet"), "mid")[:, :25]
    start = bins["time"].search_sorted(datetime(2007, 6, 20, 16, 5, tzinfo=UTC))
    first, second = (influence(bins.slice(row, 3600), "gbm", 3) for row in (start, start + 3600))
    row = compare(first, second, "market").row(0, named=True)
    assert row["second_te"] > 2 * row["first_te"]
    assert row["q_value"] <= 0.05
