"""Top-k consistency between two matrices."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from market_te import Influence, InputError, consistency
from tests.support import naive


def build_result(te, p_value=0, tickers=None):
    names = tuple(tickers or map(str, range(len(te))))
    return Influence.from_cells(names, ..., {"te": te, "p_value": p_value}, {})


@given(st.integers(0, 10_000), st.integers(1, 3))
def test_ties_score_mean_over_all_tie_breaks(seed, k):
    rng = np.random.default_rng(seed)
    earlier, later = rng.integers(3, size=(2, 6, 6)).astype(float)
    later[rng.random((6, 6)) < 0.1] = np.nan
    result = consistency(earlier, later, k)
    for scores, earlier_row, later_row in (
        (result.by_source, earlier[2], later[2]),
        (result.by_target, earlier[:, 2], later[:, 2]),
    ):
        is_candidate = ~np.isnan(later_row) & (np.arange(6) != 2)
        expected = np.nan
        if effective_k := min(k, is_candidate.sum() // 2):
            expected = naive.compute_average_precision(
                earlier_row[is_candidate], later_row[is_candidate], effective_k
            )
        assert scores[2] == pytest.approx(expected, nan_ok=True)


def test_diagonal_is_ignored():
    matrix = np.random.default_rng(0).random((64, 64))
    result = consistency(matrix + 9 * np.eye(64), matrix - 9 * np.eye(64))
    assert result.row == pytest.approx(1)
    assert result.column == pytest.approx(1)
    assert result.k == 8


def test_random_and_constant_matrices_score_chance():
    random = consistency(*np.random.default_rng(0).random((2, 64, 64)))
    constant = consistency(np.zeros((64, 64)), np.zeros((64, 64)))
    assert random.chance == pytest.approx(0.18, abs=0.001)
    assert random.row == pytest.approx(random.chance, abs=0.03)
    assert constant.row == pytest.approx(constant.chance)
    assert constant.column == pytest.approx(constant.chance)


def test_row_offsets_change_only_column_score():
    rng = np.random.default_rng(0)
    earlier = rng.random((40, 40))
    result = consistency(earlier, earlier + 100 * rng.random((40, 1)))
    assert result.row == pytest.approx(1)
    assert result.column < 0.4


def test_k_is_capped_at_half_of_candidates():
    rng = np.random.default_rng(0)
    result = consistency(*rng.random((2, 4, 4)))
    assert result.k == 1
    assert result.chance == pytest.approx((1 + 1 / 2 + 1 / 3) / 3)
    assert np.isnan(consistency(*rng.random((2, 2, 2))).row)


def test_p_values_break_te_ties():
    tied = build_result(np.zeros((20, 20)), np.random.default_rng(0).random((20, 20)))
    assert consistency(tied, tied).row == pytest.approx(1)
    assert consistency(tied, replace(tied, p_value=1 - tied.p_value)).row < 0.3


def test_results_are_aligned_by_ticker():
    te = np.random.default_rng(0).random((7, 7))
    reversed_subset = build_result(te[:0:-1, :0:-1], tickers="GFEDCB")
    result = consistency(build_result(te, tickers="ABCDEFG"), reversed_subset)
    assert result.row == pytest.approx(1)
    assert result.column == pytest.approx(1)


def test_mismatched_shapes_are_rejected():
    with pytest.raises(InputError, match=r"one size.*\(3, 3\).*\(4, 4\)"):
        consistency(np.zeros((3, 3)), np.zeros((4, 4)))


FRAME_CONVERSIONS = {
    "pandas": lambda frame: frame,
    "pandas with sorted rows": lambda frame: frame.sort_index(),
    "pandas with a label column": lambda frame: frame.reset_index(),
    "pandas without row labels": lambda frame: frame.reset_index(drop=True),
    "polars": lambda frame: pl.DataFrame({"source": list(frame.index), **frame.to_dict("list")}),
    "polars without row labels": lambda frame: pl.DataFrame(frame.to_dict("list")),
}


@pytest.mark.parametrize("convert_frame", FRAME_CONVERSIONS.values(), ids=FRAME_CONVERSIONS)
def test_labelled_matrices_are_aligned_by_ticker(convert_frame):
    rng, tickers = np.random.default_rng(0), list("ABCDEFGHIJKL")
    result = build_result(rng.random((12, 12)), tickers=tickers)
    order = rng.permutation(tickers).tolist()
    permuted = convert_frame(result.to_pandas().loc[order, order])
    for earlier in (result, result.to_pandas(), result.to_polars()):
        scores = consistency(earlier, permuted, k=3)
        assert (scores.row, scores.column) == pytest.approx((1, 1))
        assert scores.tickers == tuple(order)


def test_frames_with_integer_labels_are_aligned_by_label():
    frame, order = pd.DataFrame(np.random.default_rng(0).random((8, 8))), [3, 1, 7, 0, 2, 6, 4, 5]
    assert consistency(frame, frame.loc[order, order], k=2).row == pytest.approx(1)
    assert consistency(frame, frame.loc[order], k=2).row == pytest.approx(1)


def test_unlabelled_frame_is_aligned_by_position():
    te = np.random.default_rng(0).random((6, 6))
    result = build_result(te, tickers="FEDCBA")
    for frame in (pd.DataFrame(te), pl.DataFrame(te, orient="row")):
        assert consistency(result, frame, k=2).row == pytest.approx(1)


def test_frame_with_mismatched_row_and_column_labels_is_rejected():
    frame = pd.DataFrame(np.eye(3), list("ABC"), list("ABD"))
    with pytest.raises(InputError, match=r"later must have each ticker once.*'C'.*'D'"):
        consistency(np.eye(3), frame)
