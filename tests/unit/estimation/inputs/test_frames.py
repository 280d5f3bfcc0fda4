"""The errors for series that cannot be aligned."""

import numpy as np
import pandas as pd
import pytest

from market_te import InputError
from market_te.estimation.inputs.frames import align_series

SERIES = pd.Series(np.zeros(4), pd.date_range("2024-01-02 15:00", periods=4, freq="s"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": np.zeros(5)}, r"source \(4,\), target \(5,\)"),
        ({"target": pd.DataFrame({"A": SERIES, "B": SERIES})}, "target must be one series"),
        ({"target": SERIES[1:], "given": np.zeros(4)}, "given has none"),
        ({"target": SERIES.tz_localize("UTC")}, "source tz=None, target tz=UTC"),
        ({"target": SERIES.iloc[[0, 0]]}, "Two rows of target have the same time"),
        ({"target": SERIES.shift(freq="1h")}, "source, target have no time in common"),
    ],
)
def test_alignment_error_names_parameter(arguments, message):
    with pytest.raises(InputError, match=message):
        align_series({"source": SERIES} | arguments)
