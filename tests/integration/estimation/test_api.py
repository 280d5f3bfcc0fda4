"""The inputs that `influence` accepts and rejects, and the forms of its result."""

import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import signal

from market_te import InputError, influence

BIN_COUNT = 3120


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def make_pair_frame(rng, size=700):
    """Return a frame with timestamps in which X drives Y at lag 2."""
    source, noise = rng.normal(size=(2, size))
    times = [datetime(2024, 1, 2) + timedelta(seconds=index) for index in range(size)]
    return pl.DataFrame({"time": times, "X": source, "Y": np.roll(source, 2) + noise})


def test_arrays_and_frames_give_equal_results(rng):
    frame = make_pair_frame(rng)
    columns = {name: frame[name].to_numpy() for name in frame.columns}
    expected = influence(frame.drop("time").to_numpy(), lags=10).te
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    for values in (frame, shuffled, pd.DataFrame(columns), pd.DataFrame(columns).set_index("time")):
        result = influence(values, lags=10)
        assert result.tickers == ("X", "Y")
        np.testing.assert_array_equal(result.te, expected)


def test_lags_do_not_cross_time_gaps(rng):
    """Each short day's last X is the next day's first Y, which only a lag across the night sees."""
    source, target = rng.normal(size=(2, 300, 6))
    target[1:, 0] = 5 * source[:-1, -1]
    seconds = (np.arange(300)[:, None] * 86_400 + np.arange(6)).ravel()
    frame = pl.DataFrame({"time": seconds, "X": source.ravel(), "Y": target.ravel()})
    assert influence(frame.drop("time"), lags=2).q_value[0, 1] < 1e-6
    assert influence(frame, lags=2).q_value[0, 1] > 0.05


def test_lags_do_not_cross_trials(rng):
    trials = rng.normal(size=(300, 6, 2))
    trials[1:, 0, 1] = 5 * trials[:-1, -1, 0]
    assert influence(trials.reshape(-1, 2), lags=2).q_value[0, 1] < 1e-6
    assert influence(list(trials), lags=2).q_value[0, 1] > 0.05


def test_trials_require_equal_columns(rng):
    frame = make_pair_frame(rng)
    swapped = influence([frame, frame.select("Y", "X", "time")], lags=5)
    np.testing.assert_array_equal(swapped.te, influence([frame, frame], lags=5).te)
    with pytest.raises(InputError, match="Trial 2 has other columns"):
        influence([frame, frame.rename({"X": "Z"})], lags=5)


def test_auto_selects_gbm_for_counts_and_tcn_otherwise(rng):
    source = rng.poisson(3.0, 900)
    counts = np.c_[source, rng.poisson(np.square(np.roll(source, 2) - 3))]
    for values, selected, other in ((counts, "gbm", "tcn"), (counts - 0.5, "tcn", "gbm")):
        auto, same, different = (
            influence(values, name, 5).te[0, 1] for name in ("auto", selected, other)
        )
        assert auto == same != different


def test_result_converts_to_table_graph_and_plot(rng):
    result = influence(make_pair_frame(rng), lags=10)
    [edge] = result.edges().to_dicts()
    assert (edge["source"], edge["target"], edge["lag"]) == ("X", "Y", 2)
    assert edge["te"] == result.te[0, 1]
    assert len(result.edges(max_q=None)) == 2
    assert list(result.to_networkx().edges(data="weight")) == [("X", "Y", result.te[0, 1])]
    trace_of_edges = next(trace for trace in result.plot().data if trace.name == "edges")
    assert np.isfinite(trace_of_edges.z).tolist() == [[False, True], [False, False]]
    assert "X → Y" in repr(result)
    assert "1 edges" in result._repr_html_()
    assert (
        result["X", "Y"].te
        == result.to_pandas().loc["X", "Y"]
        == result.to_polars()["Y"][0]
        == result.te[0, 1]
    )
    with pytest.raises(InputError, match="Did you mean 'Y'"):
        result["X", "y"]


def test_correlation_uses_pairwise_complete_bins(rng):
    values = rng.normal(size=(900, 2)) + rng.normal(size=(900, 1))
    values[:100, 0] = np.nan
    assert influence(values, lags=5).correlation[1, 0] == pytest.approx(
        np.corrcoef(values[100:].T)[0, 1]
    )


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((300, 2), {"lags": 120}, "at least 480 bins"),
        ((150, 2), {}, "at least 201 bins"),
        ((0, 2), {}, "at least 201 bins"),
        ((600, 1), {}, "at least 2 tickers"),
        ((600,), {}, "shape"),
        ((3, 2000), {}, "Rows must be times"),
        ((600, 2), {"lags": 0}, "lags is"),
        ((600, 2), {"lags": 2.5}, "lags is"),
        ((600, 2), {"estimator": "gbn"}, "Did you mean 'gbm'"),
        ((600, 2), {"regulariser": "none"}, "Did you mean 'regularizer'"),
        ((600, 2), {"regularizer": "lsh"}, "should be 'lsh-rc', 'lsh-a'"),
        ((600, 2), {"estimator": "knn", "bits": 3}, "bits is for gbm, tcn and nbeats"),
        ((600, 2), {"device": "cuda:99"}, "no device 'cuda:99'"),
        ((600, 4), {"given": "market"}, "at least 8"),
        ((600, 2), {"given": ["SPY"]}, "'SPY', which is no ticker"),
    ],
)
def test_invalid_input_error_names_cause(rng, shape, options, message):
    with pytest.raises(InputError, match=message):
        influence(rng.normal(size=shape), **options)


def test_price_levels_are_rejected(rng):
    moves = rng.normal(size=(BIN_COUNT, 4))
    random_walks = np.cumsum(moves, axis=0)
    for prices in (
        random_walks,
        100 + random_walks / 100 + rng.choice([-0.02, 0.02], random_walks.shape),
        np.round(9000 + random_walks),
    ):
        with pytest.raises(InputError, match=r"price levels.*diff"):
            influence(prices)
    assert list(influence(np.c_[moves, random_walks[:, 0]], "gbm", 5).reasons) == ["4"]
    assert not influence(signal.lfilter([1], [1, -0.97], moves, axis=0), "gbm", 5).reasons


def test_long_format_table_is_rejected():
    with pytest.raises(InputError, match="'ticker' is not numeric"):
        influence(pl.DataFrame({"ticker": ["A", "B"], "price": [1.0, 2.0]}))


def test_gbm_estimate_imports_no_unused_heavy_package():
    code = (
        "import sys, numpy, market_te;"
        "market_te.influence(numpy.random.poisson(1, (300, 2)), 'gbm', lags=2);"
        "print({'torch', 'dash', 'exchange_calendars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
