"""Out-of-sample forecast skill and trading profit of stored edges."""

import re

import numpy as np
import polars as pl
import pytest

from market_te import open_store
from market_te.analysis.validation import validate_edges
from tests.support.commands import run_cli
from tests.support.market_data import OPEN_NS, SECOND
from tests.support.regime_quotes import MID_SIGNAL_CONFIG, generate_quotes


def test_validate_detects_skill_in_simulated_market(analyze_run, tmp_path):
    process = run_cli("validate", "--store", analyze_run[0], "--out", tmp_path / "v.html")
    assert re.search(r"Skill over \d+ windows.*\n.*\n +100ms +\+.* yes +#", process.stdout)
    assert "significant edges" in (tmp_path / "v.html").read_text()


def test_false_positive_edges_have_no_skill(tmp_path):
    """Granger's test reports edges in bursty noise, which fit their own windows and no others."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.01, 30, (18_000, 6)))
    rows, tickers = (np.repeat(indices, counts[counts > 0]) for indices in np.nonzero(counts))
    events = pl.DataFrame({"time": OPEN_NS + rows * 10**8 + 7, "ticker": tickers})
    events.write_parquet(tmp_path / "e.parquet")
    run_cli("analyze", "e.parquet", "--estimator", "granger", "--step", "1m", cwd=tmp_path)
    table = validate_edges(open_store(tmp_path / "market-te-store"), "orders").skill
    assert table["windows"][0] > 20
    assert not table["skill"].any()


def test_recorded_spy_edges_have_skill_but_no_profit(recorded_data_directory, tmp_path):
    paths = f"{recorded_data_directory}/lean/equity/usa/second/*/20131008*"
    run_cli("analyze", paths, "--step", "15m", cwd=tmp_path)
    validation = validate_edges(open_store(tmp_path / "market-te-store"), "mid")
    # Nine of the twelve pairs are edges, so the control is mostly edges too.
    assert validation.skill["forecasts"][0]
    assert validation.skill["skill"].any()
    spy_edges = validation.pairs.filter(source="SPY")
    assert len(spy_edges) == 3
    assert spy_edges["earned"].is_between(0.0001, 0.01).all()
    assert spy_edges["half_spread"].is_between(0.004, 0.05).all()
    assert not validation.pairs["pays"].any()


def test_edge_pays_if_profit_exceeds_half_spread(three_day_store):
    best = validate_edges(three_day_store, "mid").pairs.row(0, named=True)
    assert (best["source"], best["target"]) == ("A", "B")
    assert best["pays"] is True
    assert best["earned"] == pytest.approx(0.005, rel=0.15)
    assert best["half_spread"] == pytest.approx(0.001, rel=0.15)
    assert "1 of" in run_cli("validate", "--store", three_day_store.path).stdout


def test_latency_reduces_profit(three_day_store):
    pairs = validate_edges(three_day_store, "mid", latency_ns=SECOND // 2).pairs
    assert pairs.filter(source="A")["earned"][0] == pytest.approx(0.0025, rel=0.25)
    process = run_cli("validate", "--store", three_day_store.path, "--latency", "1s")
    assert "No edge pays" in process.stdout


def test_window_is_scored_only_after_publication(tmp_path):
    (tmp_path / "c.toml").write_text(f'[replay]\ndelay = "40m"\n{MID_SIGNAL_CONFIG}')
    generate_quotes(0).write_parquet(tmp_path / "q.parquet")
    run_cli("analyze", "q.parquet", "--config", "c.toml", cwd=tmp_path)
    assert "No skill: no window" in run_cli("validate", cwd=tmp_path).stdout
