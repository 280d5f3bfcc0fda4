"""JSON encoding of panels, with arrays in Plotly's base64 typed-array form."""

import base64
from typing import Any

import numpy as np
import plotly.io


def serialize_panel(panel: dict[str, Any]) -> str:
    """Return `panel` as JSON. NumPy arrays become float32 typed arrays; int8 ones stay int8."""
    return str(plotly.io.json.to_json_plotly(_encode_arrays(panel)))


def _encode_arrays(value: Any) -> Any:
    """Replace the arrays in `value` with typed arrays, which are far faster than number lists."""
    if isinstance(value, dict):
        return {key: _encode_arrays(item) for key, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_encode_arrays(item) for item in value]
    if isinstance(value, np.ndarray) and value.size:
        dtype = "i1" if value.dtype == np.int8 else "f4"
        encoded = base64.b64encode(value.astype(f"<{dtype}").tobytes()).decode()
        return {"dtype": dtype, "bdata": encoded, "shape": ",".join(map(str, value.shape))}
    return value
