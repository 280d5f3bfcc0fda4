"""NumPy array aliases for type annotations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.signedinteger[Any]]
type BoolArray = NDArray[np.bool_]
type ComplexArray = NDArray[np.complexfloating[Any, Any]]
