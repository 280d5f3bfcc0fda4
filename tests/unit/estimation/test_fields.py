"""The declaration of the per-pair fields, and the result classes that derive from it."""

from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest

from market_te import Influence, PairInfluence
from market_te.estimation.fields import DIRECT_FIELDS, PAIR_FIELDS, Pooling, get_pooled_fields

DOCUMENTED_ORDER = [
    *("te", "normalized", "p_value", "q_value", "lag", "sign", "correlation", "modelled"),
    *("standard_error", "lead_q_value", "via", "twin"),
]


@pytest.fixture
def empty_result():
    return Influence.from_cells(["A", "B"], slice(None), {}, {})


def test_result_classes_keep_documented_field_order():
    public_fields = [field.name for field in fields(Influence) if not field.name.startswith("_")]
    assert public_fields == ["tickers", *DOCUMENTED_ORDER, "reasons", "rows"]
    assert [field.name for field in fields(PairInfluence)] == [*DOCUMENTED_ORDER, "reason"]
    assert list(PAIR_FIELDS) == DOCUMENTED_ORDER


@pytest.mark.parametrize("name", PAIR_FIELDS)
def test_unestimated_pair_has_declared_type_and_missing_value(empty_result, name):
    value, declaration = getattr(empty_result["A", "B"], name), PAIR_FIELDS[name]
    np.testing.assert_equal(value, declaration.missing_value)
    assert value is None or type(value) is declaration.value_type


def test_edge_table_has_a_column_for_each_declared_field(empty_result):
    direct_columns = [f"direct_{name}" for name in DIRECT_FIELDS]
    expected = ["source", "target", *PAIR_FIELDS, "direct", *direct_columns]
    assert empty_result.edges().columns == expected
    assert set(PAIR_FIELDS) - set(DIRECT_FIELDS) == {"correlation", "via", "twin"}


def test_pooling_rules_partition_the_fields():
    assert get_pooled_fields(Pooling.WEIGHTED_MEAN) == ("te", "normalized", "correlation")
    pooled = [name for pooling in Pooling for name in get_pooled_fields(pooling)]
    assert sorted(pooled) == sorted(PAIR_FIELDS)


def test_result_fields_reject_assignment(empty_result):
    for result in (empty_result, empty_result["A", "B"]):
        with pytest.raises(FrozenInstanceError):
            result.te = 0
