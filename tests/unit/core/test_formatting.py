"""The text of numbers."""

import math

import pytest

from market_te.core.formatting import select_te_format


@pytest.mark.parametrize(
    ("te", "expected"),
    [
        (1.5, "1.5000"),
        (0.01234, "0.0123"),
        (0.00002, "0.00002"),
        (0.0000031, "0.000003"),
        (1e-12, "0.0000"),
        (0, "0.0000"),
        (math.nan, "nan"),
    ],
)
def test_small_te_keeps_its_first_digit(te, expected):
    assert format(te, select_te_format(te)) == expected
