"""`market-te analyze`: its summary, its options, and repeated runs on one store."""

import re

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from market_te import bin_events, influence, open_store, read_events
from market_te.readers.simulation import SimulatedMarket
from tests.support.commands import run_cli
from tests.support.market_data import drop_trailing_silence


def read_window_mtimes(store_path):
    return {path: path.stat().st_mtime_ns for path in store_path.glob("windows/*/*/*")}


def test_summary_lists_true_edges_and_reports_omitted_signal(analyze_run):
    result = analyze_run[1]
    text = result.stdout.partition("Data quality")[0]
    pairwise, direct, pooled = re.split("Strongest direct edges|Pooled over the span.*", text)
    true_edges = set(SimulatedMarket(6, 12).list_direct_edges().select("source", "target").rows())
    for table in (pairwise, direct, pooled):
        listed_edges = {tuple(line.split()[:2]) for line in table.splitlines() if "SIM-" in line}
        assert len(listed_edges) == 10
        assert listed_edges <= true_edges
    assert "simulated" in result.stdout
    assert "100%" in result.stderr
    assert "Too little data for mid: it needs 32.0 minutes" in result.stderr


@pytest.mark.parametrize(
    ("flags", "given"),
    [
        (["--given", "market"], "market"),
        (["--given", "SIM-ENE1, SIM-ENE2", "--given=SIM-ENE3"], [f"SIM-ENE{n}" for n in "123"]),
    ],
)
def test_given_flag_conditions_estimates(tmp_path, flags, given):
    events = pl.concat(SimulatedMarket(8, 6).generate_events()).select("time", "ticker", "event")
    events.filter(event="order").write_parquet(tmp_path / "e.parquet")
    result = run_cli("analyze", "e.parquet", "--step", "5m", *flags, cwd=tmp_path)
    store = open_store(tmp_path / "market-te-store")
    assert store.manifest.signals["orders"].given == given
    assert "per 100ms, given" in result.stdout
    unconditioned = influence(store.bins("orders").head(3000), period=10)
    assert np.nansum(store.influence("orders").te) < np.nansum(unconditioned.te)


def test_given_flag_rejects_market_combined_with_tickers(events_file):
    result = run_cli("analyze", events_file, "--given", "market,SIM-ENE1", status=2)
    assert "either market, or tickers" in result.stderr


def test_rerun_prints_same_summary_and_restores_missing_bins(analyze_run, store_copy, events_file):
    rerun = run_cli("analyze", events_file, "--store", store_copy, pooling=True)
    first_lines, rerun_lines = analyze_run[1].stdout.splitlines(), rerun.stdout.splitlines()
    index = first_lines.index("Windows in store: 18 new, 0 already stored.")
    del first_lines[index], rerun_lines[index]
    assert rerun_lines == first_lines
    before, after = (open_store(path).read_status() for path in (analyze_run[0], store_copy))
    assert after.event_time == before.event_time
    assert after.signals == before.signals
    deleted_chunk = sorted(store_copy.glob("bins/orders/*/*"))[3]
    deleted_chunk.unlink()
    run_cli("analyze", events_file, "--store", store_copy)
    assert deleted_chunk.exists()


def test_rerun_estimates_only_missing_window(store_copy, events_file):
    deleted_window = min(store_copy.glob("windows/*/*/*.parquet"))
    deleted_window.unlink()
    mtimes_before = read_window_mtimes(store_copy)
    result = run_cli("analyze", events_file, "--store", store_copy)
    mtimes_after = read_window_mtimes(store_copy)
    assert mtimes_after.pop(deleted_window)
    assert mtimes_after == mtimes_before
    assert " 1 new" in result.stdout


@pytest.mark.parametrize(
    ("simulate_flags", "analyze_flags", "message"),
    [
        (["--tickers", 6, "--seed", 1], [], "made from different data"),
        (["--tickers", 5], [], "made from different data"),
        (["--tickers", 6], ["--step", "1m"], "orders.step is 30s there and 1m here"),
    ],
)
def test_existing_store_rejects_different_data_or_settings(
    store_copy, tmp_path, simulate_flags, analyze_flags, message
):
    other_events = tmp_path / "other.csv.gz"
    run_cli("simulate", "--out", other_events, "--minutes", 14, *simulate_flags)
    mtimes_before = read_window_mtimes(store_copy)
    result = run_cli("analyze", other_events, "--store", store_copy, *analyze_flags, status=2)
    assert message in result.stderr
    assert read_window_mtimes(store_copy) == mtimes_before


def test_method_flags_are_applied_and_stored(events_file, tmp_path):
    options = {
        "estimator": "nbeats",
        "regularizer": "gn-a",
        "perturbations": 2,
        "lags": 30,
        "seed": 4,
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    run_cli("analyze", events_file, "--signal", "orders", "--step", "10m", *flags, cwd=tmp_path)
    store = open_store(tmp_path / "market-te-store")
    bins = (
        bin_events(read_events(events_file))
        .filter(pl.col("time") < store.windows()["window_end"][0])
        .tail(3030)
    )
    assert_frame_equal(
        store.influence("orders").edges(None),
        influence(drop_trailing_silence(bins), period=10, **options).edges(None),
    )
    assert store.windows()["estimator"].to_list() == ["nbeats"]


def test_window_with_too_few_tickers_for_market_factor_is_skipped(events_file, tmp_path):
    (tmp_path / "c.toml").write_text('[signals.orders]\ngiven = "market"\nstep = "5m"')
    result = run_cli("analyze", events_file, "--config", "c.toml", cwd=tmp_path)
    assert "at least 8" in result.stdout
    assert open_store(tmp_path / "market-te-store").windows().is_empty()
