"""The contract that every estimator must satisfy. `test_seed.py` covers the seed."""

import numpy as np
import polars as pl
import pytest

from market_te import influence, transfer_entropy
from market_te.config.choices import ESTIMATORS
from market_te.estimation.fields import PAIR_FIELDS

METHODS = [{"estimator": name} for name in ESTIMATORS]
METHODS += [{"estimator": name, "recipe": "paper", "perturbations": 1} for name in ("gbm", "tcn")]
METHODS += [
    {"estimator": "nbeats", "recipe": "paper", "regularizer": "none"},
    {"estimator": "gbm", "regularizer": "lsh-a", "hashing": "learned", "bits": 8, "alpha": 1},
    {"estimator": "gbm", "regularizer": "gn-rc", "penalty": 2},
    {"estimator": "gbm", "regularizer": "none"},
    {"estimator": "tcn", "regularizer": "lsh-rc"},
    {"estimator": "tcn", "regularizer": "gn-a"},
]


def format_method_id(method):
    return "-".join(map(str, method.values()))


@pytest.fixture(scope="module", params=METHODS, ids=format_method_id)
def method(request):
    return request.param


@pytest.fixture(scope="module", params=["counts", "real"])
def frame(request):
    """A drives B at lag 2, and C is independent."""
    rng = np.random.default_rng(3)
    if request.param == "counts":
        source, independent = rng.poisson(1.5, (2, 500))
        target = np.roll(source, 2) + rng.poisson(0.5, 500)
    else:
        source, noise, independent = np.round(rng.normal(size=(3, 500)), 2)
        target = np.roll(source, 2) + noise / 2
    return pl.DataFrame({"A": source, "B": target, "C": independent}).cast(pl.Float64)


@pytest.fixture(scope="module")
def reference(frame, method):
    """The result on the unmodified `frame`, from one thread."""
    return influence(frame, lags=3, threads=1, **method)


def assert_results_equal(actual, expected):
    """Compare every per-pair field, of the direct graph too, on the tickers of `expected`."""
    order = [actual.tickers.index(ticker) for ticker in expected.tickers]
    for name in PAIR_FIELDS:
        actual_matrix = getattr(actual, name)[np.ix_(order, order)]
        expected_matrix = getattr(expected, name)
        if expected_matrix.dtype == object:
            np.testing.assert_array_equal(actual_matrix, expected_matrix)
        else:
            np.testing.assert_allclose(actual_matrix, expected_matrix, rtol=1e-9, atol=1e-12)
    if getattr(expected, "direct", expected) is not expected:
        assert_results_equal(actual.direct, expected.direct)


def test_rows_are_sources_and_columns_are_targets(reference):
    assert np.nanargmax(reference.te) == 1
    assert reference.lag[0, 1] == 2
    assert reference.sign[0, 1] == 1
    assert reference.edges(max_q=0.005).select("source", "target").rows() == [("A", "B")]
    assert np.nanmin(reference.te) >= 0
    for name in ("te", "normalized", "p_value", "q_value", "correlation"):
        np.testing.assert_array_equal(np.isnan(getattr(reference, name)), np.eye(3, dtype=bool))


def test_result_is_invariant_to_threads_column_order_and_units(frame, method, reference):
    modified = frame.select("C", "A", "B")
    if frame["A"].min() < 0:  # a count has no unit
        modified = modified.with_columns(pl.col("A") * 1e-7, pl.col("B") * 137.3)
    assert_results_equal(influence(modified, lags=3, seed=0, threads=2, **method), reference)


def test_ineligible_tickers_get_reasons_and_leave_other_pairs_unchanged(frame, method, reference):
    row_index = pl.int_range(pl.len())
    extended = frame.select(
        pl.lit(7.0).alias("constant"),
        pl.all(),
        (row_index == 300).cast(pl.Float64).alias("idle"),
        pl.when(row_index % 3 > 0).then("A").alias("gappy"),
    )
    result = influence(extended, lags=3, **method)
    assert {ticker: reason.split(":")[0] for ticker, reason in result.reasons.items()} == {
        ticker: ticker for ticker in ("constant", "idle", "gappy")
    }
    assert np.isnan(result.te[[0, 4, 5]]).all()
    assert np.isnan(result.te[:, [0, 4, 5]]).all()
    assert_results_equal(result, reference)


def test_missing_bins_are_masked(frame, method, reference):
    row_index = pl.int_range(pl.len())
    with_gaps = frame.with_columns(
        pl.when(~row_index.is_between(100, 180)).then("A"),
        pl.when(~row_index.is_between(400, 420)).then("B"),
    )
    result = influence(with_gaps, lags=3, **method)
    assert result.te[0, 1] == pytest.approx(reference.te[0, 1], rel=0.3)
    assert result.edges(max_q=0.005).select("source", "target").rows() == [("A", "B")]


def test_transfer_entropy_matches_influence_on_pooled_trials(frame, method):
    trials = list(frame.select("A", "B").iter_slices(100))
    sources, targets = ([trial[ticker] for trial in trials] for ticker in "AB")
    pooled = influence(trials, lags=3, **method)
    pair = transfer_entropy(sources, targets, lags=3, **method)
    assert pair.te == pooled.te[0, 1] > pooled.te[1, 0]
    assert pair.lag == 2
    assert pair.p_value == pooled.p_value[0, 1]
