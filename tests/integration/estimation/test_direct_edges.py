"""Direct edges, and what accounts for the others. All series are simulated."""

import numpy as np
import polars as pl
import pytest
from scipy import signal

from market_te import InputError, consistency, influence

BIN_COUNT = 3000


@pytest.fixture
def rng():
    return np.random.default_rng(12)


def list_edges(result, max_q=0.01):
    """Return the (source, target) tickers with q ≤ `max_q`."""
    return set(result.edges(max_q).select("source", "target").rows())


def simulate_chain(rng, is_count=False, first_lag=3, second_lag=4):
    """Return a frame in which A drives B at `first_lag`, and B drives C at `second_lag`."""
    if is_count:
        a = rng.poisson(1.0, BIN_COUNT)
        b = rng.poisson(0.3 + 0.9 * np.roll(a, first_lag))
        c = rng.poisson(0.3 + 0.7 * np.roll(b, second_lag))
    else:
        a, b, c = rng.normal(size=(3, BIN_COUNT))
        b += np.roll(a, first_lag)
        c += 0.6 * np.roll(b, second_lag)
    return pl.DataFrame({"A": a, "B": b, "C": c}).cast(pl.Float64)


def simulate_factor_model(rng, ticker_count, bin_count=BIN_COUNT, loadings=0.6):
    """Return (time, ticker): noisy measurements of an MA(1) factor."""
    factor = signal.lfilter([1, 0.7], [1], rng.normal(size=(bin_count, 1)), axis=0)
    return loadings * factor + rng.normal(size=(bin_count, ticker_count))


CHAIN_EDGES = {("A", "B"), ("B", "C")}


@pytest.mark.parametrize(("estimator", "is_count"), [("gbm", True), ("gbm", False), ("tcn", False)])
def test_long_lag_chain_is_mediated_by_middle_ticker(rng, estimator, is_count):
    result = influence(simulate_chain(rng, is_count, 47, 71), estimator)
    assert list_edges(result) == CHAIN_EDGES | {("A", "C")}
    assert list_edges(result.direct) == CHAIN_EDGES
    assert result.edges(0.01).sort("source", "target")["via"].to_list() == [None, "B", None]
    assert (result.direct["B", "C"].lag, result.direct["B", "C"].sign) == (71, 1)
    assert result.direct["A", "C"].te < 0.002 < result["A", "C"].te


@pytest.mark.parametrize(("shortcut", "variance_ratio"), [(0, 0), (0.5, 0.125)])
def test_direct_te_equals_conditional_te(rng, shortcut, variance_ratio):
    """Given A, B brings only its own noise, of variance 1 where the whole of B has 2."""
    a, b, c = rng.normal(size=(3, 20_000))
    b += np.roll(a, 1)
    c += 0.5 * np.roll(b, 1) + shortcut * np.roll(a, 2)
    result = influence(np.c_[a, b, c], "gbm", lags=3).direct
    assert result.te[1, 2] == pytest.approx(0.5 * np.log(1.25), abs=0.008)
    assert result.te[0, 2] == pytest.approx(0.5 * np.log(1 + variance_ratio), abs=0.008)


@pytest.mark.parametrize("is_count", [False, True])
def test_independent_ticker_does_not_reduce_direct_te(rng, is_count):
    frame = simulate_chain(rng, is_count).with_columns(pl.col("C").reverse())
    result = influence(frame, "gbm", lags=10)
    assert result.direct["A", "B"].te == pytest.approx(result["A", "B"].te, rel=0.02)
    conditioned = influence(frame, "gbm", lags=10, given=["A"])
    assert conditioned["A", "B"].te == pytest.approx(result["A", "B"].te, rel=0.02)


def test_common_driver_is_reported_as_via(rng):
    driver, early, late = rng.normal(size=(3, BIN_COUNT))
    columns = {"D": driver, "E": early + np.roll(driver, 1), "L": late + np.roll(driver, 5)}
    result = influence(pl.DataFrame(columns), "gbm", lags=10)
    assert list_edges(result.direct) == {("D", "E"), ("D", "L")}
    assert result["E", "L"].via == "D"
    assert "via D" in repr(result)


def test_edge_cancelled_by_indirect_path_is_direct(rng):
    a, b, c = rng.normal(size=(3, BIN_COUNT))
    b += np.roll(a, 1)
    c += 0.5 * np.roll(b, 1) - 0.5 * np.roll(a, 2)
    result = influence(np.c_[a, b, c], "gbm", lags=5)
    assert ("0", "2") not in list_edges(result)
    assert list_edges(result.direct) == {("0", "1"), ("1", "2"), ("0", "2")}
    assert result.direct.sign[0, 2] == -1


@pytest.mark.parametrize("estimator", ["gbm", "tcn"])
@pytest.mark.parametrize(
    "curve", [np.square, lambda x: 2 * np.sin(2.5 * x)], ids=["square", "wave"]
)
def test_nonlinear_chain_has_no_direct_shortcut(rng, estimator, curve):
    a, b, c = rng.normal(size=(3, 6000))
    b = 0.5 * b + np.roll(a, 2)
    c += curve(np.roll(b, 3))
    frame = pl.DataFrame({"A": a, "B": b, "C": c})
    result = influence(frame, estimator, lags=6)
    assert list_edges(result.direct) == CHAIN_EDGES
    assert list_edges(influence(frame, estimator, lags=6, given=["B"])) == CHAIN_EDGES


@pytest.mark.parametrize("estimator", ["gbm", "tcn"])
def test_nonlinear_direct_edge_matches_analytic_te(rng, estimator):
    a, b, c = rng.normal(size=(3, 6000))
    wave = np.sin(2.5 * np.roll(b, 3))
    result = influence(np.c_[a, b, c + wave + np.roll(a, 1)], estimator, lags=6).direct
    assert result.te[1, 2] == pytest.approx(0.5 * np.log(1 + wave.var()), rel=0.2)


def test_coupled_logistic_maps_recover_true_graph(rng):
    """Each map is driven by the two before it, in interaction with its own previous value."""
    values = rng.random((6000, 10))
    for now in range(2, len(values)):
        drive = 0.6 * values[now - 1] + 0.15 * np.roll(values[now - 1], 1)
        drive += 0.15 * np.roll(values[now - 2], 2)
        values[now] = (3.9 * drive * (1 - drive) + rng.normal(0, 0.08, 10)) % 1
    expected = {(str(index), str((index + step) % 10)) for index in range(10) for step in (1, 2)}
    assert list_edges(influence(values, "gbm", lags=3).direct, 0.001) == expected


@pytest.mark.parametrize("ticker_count", [4, 6, 12, 30])
def test_single_factor_edges_are_via_market(rng, ticker_count):
    values = simulate_factor_model(rng, ticker_count, 12_000, rng.uniform(0.4, 1, ticker_count))
    result = influence(values, "gbm", lags=5)
    assert result.significant == ticker_count * (ticker_count - 1)
    assert not list_edges(result.direct)
    assert set(result.edges()["via"]) == {"market"}


def test_sector_factors_are_removed_and_direct_edges_kept(rng):
    values = simulate_factor_model(rng, 24, 6000) + np.hstack(
        [simulate_factor_model(rng, 8, 6000, 0.9) for _ in range(3)]
    )
    values[:, 3] += 0.3 * np.roll(values[:, 5], 1)
    values[:, 20] += 0.3 * np.roll(values[:, 9], 14)
    result = influence(values, "gbm", lags=20)
    assert result.significant > 300
    assert list_edges(result.direct) == {("5", "3"), ("9", "20")}
    assert list_edges(influence(values, "gbm", lags=20, given="market")) == list_edges(
        result.direct
    )


def test_given_market_removes_factor_without_spurious_edges(rng):
    values = simulate_factor_model(rng, 10, 12_000)
    assert not list_edges(influence(values, "gbm", lags=5, given="market"))
    values[:, 1] += 0.8 * np.roll(values[:, 0], 1)
    result = influence(values, "gbm", lags=5, given="market")
    assert {edge for edge in list_edges(result) if edge[1] == "1"} == {("0", "1")}


def test_strong_edges_in_small_factor_model_are_recovered_exactly():
    """Each source is a large part of the market factor, and so is its effect on its target."""
    expected = {("0", "3"), ("0", "7"), ("2", "5"), ("5", "8")}
    for seed, loading in enumerate([0, 0.5, 1]):
        values = simulate_factor_model(np.random.default_rng(seed), 10, 12_000, loading)
        for lag, (source, target) in zip([1, 3, 1, 2], sorted(expected), strict=True):
            values[:, int(target)] += 0.7 * np.roll(values[:, int(source)], lag)
        assert list_edges(influence(values, "gbm", lags=5).direct) == expected


def test_ticker_with_delayed_market_has_no_direct_source(rng):
    values = simulate_factor_model(rng, 16, loadings=1)
    values[:, 0] = np.roll(values[:, 0], 40)
    result = influence(values, "gbm", lags=60)
    assert np.all(result.q_value[1:, 0] < 0.01)
    assert not list_edges(result.direct)
    assert set(result.via[1:, 0]) == {"market"}


def test_hub_ticker_is_not_treated_as_factor(rng):
    values = rng.normal(size=(BIN_COUNT, 16))
    values[:, 1:] += 0.6 * np.roll(values[:, :1], 1)
    assert list_edges(influence(values, "gbm", lags=5).direct) == {
        ("0", str(index)) for index in range(1, 16)
    }


@pytest.mark.parametrize("other_count", [0, 3, 14])
@pytest.mark.parametrize("noise", [0, 0.03])
def test_near_copies_both_keep_edge_and_are_reported(rng, other_count, noise):
    values = simulate_factor_model(rng, 3 + other_count)
    values[:, 1] = values[:, 0] + noise * rng.normal(size=BIN_COUNT)
    values[:, 2] += 0.3 * np.roll(values[:, 0], 7)
    result = influence(values, "gbm", lags=10)
    assert list_edges(result.direct) >= {("0", "2"), ("1", "2")}
    assert (result["0", "2"].twin, result.direct["1", "2"].twin) == ("1", "0")
    assert result.direct.te[0, 2] == pytest.approx(result.direct.te[1, 2], rel=0.1)
    assert "0 and 1 are near copies" in repr(result)


def test_distinguishable_near_copy_loses_direct_edge(rng):
    a, noise, target = rng.normal(size=(3, BIN_COUNT))
    frame = pl.DataFrame({"A": a, "copy": a + 0.3 * noise, "Y": target + 0.6 * np.roll(a, 2)})
    result = influence(frame, "gbm", lags=5)
    assert list_edges(result.direct) == {("A", "Y")}
    assert (result["copy", "Y"].via, result["A", "Y"].twin) == ("A", None)


def test_gap_in_mediator_does_not_create_direct_edge(rng):
    with_gap = simulate_chain(rng).with_columns(
        pl.when(~pl.int_range(BIN_COUNT).is_between(900, 1900)).then("B")
    )
    assert list_edges(influence(with_gap, "gbm", lags=10).direct) == CHAIN_EDGES
    assert list_edges(influence(with_gap, "gbm", lags=10, given=["B"])) == CHAIN_EDGES


def test_pair_with_too_few_conditioned_rows_is_nan(rng):
    row = pl.int_range(BIN_COUNT)
    barely_overlapping = simulate_chain(rng).with_columns(
        pl.when(row < 1550).then("A"), pl.when(row > 1450).then("B")
    )
    result = influence(barely_overlapping, "gbm", lags=10, given=["B"])
    assert np.isnan(result["A", "C"].te)
    assert list_edges(result.direct) == {("B", "C")}


def test_direct_edges_are_found_across_trials(rng):
    result = influence(list(simulate_chain(rng).iter_slices(60)), "gbm", lags=10)
    assert list_edges(result.direct) == CHAIN_EDGES


def test_two_ticker_direct_graph_equals_pairwise(rng):
    result = influence(simulate_chain(rng).select("A", "B"), "gbm", lags=5)
    np.testing.assert_array_equal(result.direct.te, result.te)
    assert result.edges()["direct"].to_list() == [True]


def test_direct_graph_supports_result_methods(rng):
    result = influence(simulate_chain(rng), "gbm", lags=10)
    direct = result.direct
    assert direct.direct is direct
    assert set(direct.to_networkx(0.01).edges) == CHAIN_EDGES
    assert direct.plot().data
    assert consistency(direct, direct).row == 1
    assert result.to_polars("via")["C"].to_list() == ["B", None, None]
    table = result.edges(None).join(direct.edges(None), on=["source", "target"])
    assert table["direct_te"].equals(table["te_right"])
    assert table["direct"].equals(table["q_value_right"] <= 0.05)


@pytest.mark.parametrize("method", [{"estimator": "granger"}, {"recipe": "paper", "bits": 4}])
def test_baseline_reports_missing_direct_graph(rng, method):
    result = influence(simulate_chain(rng, is_count=True).head(400), lags=5, **method)
    with pytest.raises(InputError, match="no direct edges"):
        _ = result.direct
    assert not hasattr(result, "direct")
    assert "standard errors and leads come from gbm" in repr(result)
    missing_columns = result.edges().select("standard_error", "lead_q_value", "via", "^direct.*$")
    assert set(missing_columns.null_count().row(0)) == {len(missing_columns)} != {0}


@pytest.mark.parametrize("ticker_count", [5, 30])
def test_index_that_leads_its_members_keeps_its_direct_edges(rng, ticker_count):
    factor = rng.normal(size=(BIN_COUNT, 1))
    values = 0.6 * factor + 0.3 * np.roll(factor, 1) + rng.normal(size=(BIN_COUNT, ticker_count))
    values[:, :1] = factor + 0.1 * rng.normal(size=factor.shape)
    direct = influence(values, "gbm", lags=10).direct
    assert np.mean(direct.q_value[0, 1:] <= 0.05) > 0.9
    assert np.nanmedian(direct.te[0]) > 0.005
    assert np.sum(direct.q_value[1:] <= 0.01) <= 1


def test_basket_keeps_its_direct_edge_and_is_reported_as_twin_of_market(rng):
    values = 0.6 * rng.normal(size=(BIN_COUNT, 1)) + rng.normal(size=(BIN_COUNT, 16))
    values[:, 0] = values[:, 2:].mean(axis=1)
    values[:, 1] += 0.4 * np.roll(values[:, 0], 1)
    result = influence(values, "gbm", lags=10)
    assert list_edges(result.direct) == {("0", "1")}
    # The target's own past leaves 0.335 of the basket's variance, and its noise has 1.36.
    expected_te = 0.5 * np.log1p(0.4**2 * 0.335 / 1.36)
    assert result.direct.te[0, 1] == pytest.approx(expected_te, rel=0.25)
    assert result.direct.twin[0, 1] == "market"
    assert "0 and the market are near copies" in repr(result.direct)
    assert not list_edges(influence(values, "gbm", lags=10, given="market"))


def test_lagged_factors_rank_direct_edges_as_well_as_full_regression(rng):
    """Three factors act at lags 0 to 2, and make up about 90% of each series' variance."""
    ticker_count, lags, bin_count = 25, 5, 4000
    factors = rng.normal(size=(bin_count, 3)) * [1, 0.55, 0.55]
    loadings = rng.normal(0, 0.4, (3, 3, ticker_count))
    loadings[0, 0] += 1
    common = sum(np.roll(factors, lag, axis=0) @ loadings[lag] for lag in range(3))
    noise = 0.45 * rng.normal(size=(bin_count, ticker_count))
    sources = (np.arange(ticker_count) + 7) % ticker_count
    values = common + noise + 0.3 * np.roll(noise[:, sources], 2, axis=0)
    is_edge = np.arange(ticker_count)[:, None] == sources

    past = np.stack([values[lags - lag : -lag] for lag in range(1, lags + 1)], axis=2)

    def compute_residual_variances(regressors):
        design = regressors.reshape(len(regressors), -1)
        return np.linalg.lstsq(design, values[lags:])[1]

    restricted = [compute_residual_variances(np.delete(past, s, 1)) for s in range(ticker_count)]
    regression_te = np.log(restricted / compute_residual_variances(past)) / 2
    np.fill_diagonal(regression_te, np.nan)
    direct_te = influence(values, "gbm", lags).direct.te
    hit_counts = [
        is_edge.ravel()[np.argsort(-te.ravel())[:ticker_count]].sum()
        for te in (direct_te, regression_te)
    ]
    assert hit_counts[0] >= max(hit_counts[1], 15)


def test_pairwise_edges_beyond_the_parents_come_from_chains_and_common_parents(rng):
    """Such pairs have real pairwise TE, so they are no false discoveries, and are not direct."""
    ticker_count = 24
    parents = (np.arange(ticker_count) - 1) // 2  # a binary tree
    values = rng.poisson(1.0, (BIN_COUNT, ticker_count))
    for target in range(1, ticker_count):
        values[:, target] = rng.poisson(0.5 + 0.5 * np.roll(values[:, parents[target]], target))
    result = influence(values, "gbm", lags=50)
    expected = {(str(parents[target]), str(target)) for target in range(1, ticker_count)}
    assert list_edges(result.direct, 0.001) == expected
    implied = result.edges(0.001).filter(~pl.col("direct"))
    assert len(implied) >= 10
    assert implied["via"].is_not_null().all()
