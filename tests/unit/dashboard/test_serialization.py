"""JSON encoding of panels."""

import base64
import json

import numpy as np
import pytest

from market_te.dashboard.serialization import serialize_panel


@pytest.mark.parametrize(("dtype", "encoded_dtype"), [(np.float64, "f4"), (np.int8, "i1")])
def test_nested_array_round_trips_as_typed_array(dtype, encoded_dtype):
    values = np.arange(6, dtype=dtype).reshape(2, 3)
    encoded = json.loads(serialize_panel({"data": [{"z": values}]}))["data"][0]["z"]
    assert encoded["dtype"] == encoded_dtype
    assert encoded["shape"] == "2,3"
    decoded = np.frombuffer(base64.b64decode(encoded["bdata"]), f"<{encoded_dtype}")
    np.testing.assert_array_equal(decoded, values.ravel())
