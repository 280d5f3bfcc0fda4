"""Trade sizes and book imbalance, from files to the sources of another measure's estimate."""

import json

import networkx as nx
import numpy as np
import polars as pl
import pytest

from market_te import InputError, bin_events, influence, open_store, read_events, rolling
from tests.support.commands import run_cli
from tests.support.live_monitor import FAST_SIGNAL
from tests.support.market_data import OPEN_NS, SECOND

EXPECTED_EDGES = [("A", "A"), ("A", "C"), ("B", "B"), ("C", "C")]


def simulate_book(seconds=900):
    """Simulate quotes whose mid follows the ticker's last imbalance. C also follows A's."""
    rng = np.random.default_rng(0)
    imbalances = rng.uniform(-0.9, 0.9, (3, seconds))
    drifts = np.roll(imbalances + np.outer([0, 0, 1], imbalances[0]), 1, 1)
    mids = 100 + 0.01 * (drifts + rng.normal(size=(3, seconds))).cumsum(1)
    return pl.concat(
        pl.DataFrame(
            {
                "time": OPEN_NS + np.arange(seconds) * SECOND + 1000,
                "ticker": ticker,
                "event": "quote",
                "bid": mid - 0.01,
                "ask": mid + 0.01,
                "bid_size": 1 + imbalance,
                "ask_size": 1 - imbalance,
            }
        )
        for ticker, imbalance, mid in zip("ABC", imbalances, mids, strict=True)
    ).sort("time")


def list_edges(result):
    return sorted(result.edges().select("source", "target").rows())


@pytest.mark.parametrize("cells", ['101.5;"2,500"', "101,5;2.500", "101,5;2500,0", "101.5;2500"])
def test_size_is_parsed_with_decimal_separator_of_price(tmp_path, cells):
    (tmp_path / "t.csv").write_text(f"time;ticker;event;price;size\n{OPEN_NS};A;trade;{cells}")
    assert read_events(tmp_path / "t.csv").select("price", "size").rows() == [(101.5, 2500)]


@pytest.mark.parametrize("estimator", ["gbm", "tcn", "granger"])
def test_source_measure_estimate_includes_diagonal(estimator):
    mid, imbalance = (bin_events(simulate_book(), measure) for measure in ("mid", "imbalance"))
    result = influence(mid, estimator, sources=imbalance[["time", "C", "A", "B"]], lags=3)
    assert list_edges(result) == EXPECTED_EDGES
    assert result["A", "A"].lag == 1
    assert result["A", "A"].sign == 1
    if estimator != "granger":
        assert list_edges(result.direct) == EXPECTED_EDGES
    assert list_edges(influence(imbalance, estimator, sources=mid, lags=3)) == []


def test_sources_must_have_the_target_tickers():
    mid, imbalance = (bin_events(simulate_book(), measure) for measure in ("mid", "imbalance"))
    with pytest.raises(InputError, match="B"):
        influence(mid, sources=imbalance.drop("B"), lags=3)
    windows = rolling(mid, 900, sources=imbalance, estimator="gbm", lags=3)
    assert list_edges(windows[-1]) == EXPECTED_EDGES


def test_source_measure_is_analyzed_stored_and_exported(tmp_path):
    simulate_book().write_parquet(tmp_path / "book.parquet")
    options = ("--estimator", "gbm", "--lags", 3, "--window", "10m")
    process = run_cli("analyze", "book.parquet", "--source", "imbalance", *options, cwd=tmp_path)
    assert "imbalance-mid (book imbalance → mid-price change per 1s)" in process.stdout
    store = open_store(tmp_path / "market-te-store")
    assert list_edges(store.influence("imbalance-mid")) == EXPECTED_EDGES
    assert list_edges(store.pooled("imbalance-mid")) == EXPECTED_EDGES
    assert store.bins("imbalance-mid", source=True).equals(bin_events(simulate_book(), "imbalance"))
    assert store.features().filter(ticker="B")["leader"][-1] == "B"
    run_cli("export", "--out", "g.graphml", cwd=tmp_path)
    assert sorted(nx.read_graphml(tmp_path / "g.graphml").edges) == EXPECTED_EDGES
    assert "imbalance-mid" in run_cli("validate", cwd=tmp_path).stdout


def test_live_monitor_estimates_source_measure(live_monitor):
    rows = simulate_book().to_dicts()

    def generate_lines(start_ns, seconds):
        end_ns = start_ns + seconds * SECOND
        return [json.dumps(row) for row in rows if start_ns <= row["time"] < end_ns]

    signal = FAST_SIGNAL | {"measure": "mid", "source": "imbalance"}
    with live_monitor.start_monitor("ABC", streams=("quote",), signals={"book": signal}):
        live_monitor.advance_clock(420, generate_lines)
        live_monitor.wait_until_idle()
        assert list_edges(live_monitor.store.influence("book")) == EXPECTED_EDGES


def test_recorded_imbalance_te_exceeds_cross_ticker_te(recorded_data_directory):
    events = read_events(recorded_data_directory / "taq/quotes.parquet")
    mid, imbalance = (bin_events(events, measure)[3600:7200] for measure in ("mid", "imbalance"))
    imbalance_te = np.diag(influence(mid, "gbm", sources=imbalance).te)
    max_cross_ticker_te = np.nanmax(influence(mid, "gbm").te, axis=0)
    assert np.median(imbalance_te) > np.median(max_cross_ticker_te)


def test_summary_counts_each_signed_trade_once_for_two_flow_signals(tmp_path):
    quotes = simulate_book(400)
    trades = quotes.select(
        pl.col("time") + 1000, "ticker", event=pl.lit("trade"), price="ask", size=pl.col("bid_size")
    )
    pl.concat([quotes, trades], how="diagonal").write_parquet(tmp_path / "ticks.parquet")
    signals = ("--source", "flow", "--signal", "mid", "--signal", "imbalance")
    options = ("--estimator", "granger", "--lags", 3, "--window", "5m")
    process = run_cli("analyze", "ticks.parquet", *signals, *options, cwd=tmp_path)
    assert len(open_store(tmp_path / "market-te-store").manifest.signals) == 2
    assert "trades: 1,200 signed by the quote rule" in process.stdout + process.stderr
