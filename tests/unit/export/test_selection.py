"""Validation of an export's filters."""

import pytest

from market_te import InputError
from market_te.export import ExportSelection


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"max_q": 1.5}, "--max-q must be from 0 to 1, not 1.5"),
        ({"top": 0}, "--top must be at least 1, not 0"),
        ({"between": ("09:30", "12:00")}, "--between 09:30 12:00 requires --pooled"),
    ],
)
def test_invalid_filter_error_names_option_and_value(filters, message):
    with pytest.raises(InputError, match=message):
        ExportSelection(**filters)
