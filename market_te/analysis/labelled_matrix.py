"""Conversion of a caller's [source, target] matrix, with the tickers that label it."""

from typing import Any

import numpy as np
import polars as pl

from market_te.core.array_types import FloatArray
from market_te.core.errors import InputError


def extract_labelled_matrix(matrix: Any, parameter: str) -> tuple[list[str] | None, FloatArray]:
    """Return the tickers of `matrix`, or None if it has none, and its values in their order.

    Args:
        matrix: A square array, or a frame with a column per target. A frame names its sources in
            its index or in a first column of text. If it does not, they are in column order.
        parameter: The argument's name, for error messages.

    Raises:
        InputError: `matrix` is not square and numeric, or its sources are not its targets.
    """
    sources, targets, cells = _split_labels(matrix)
    try:
        values = np.asarray(cells, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{parameter} must be a matrix of numbers: {error}") from None
    if values.ndim != 2 or values.shape != values.shape[::-1]:
        raise InputError(
            f"Expected square matrices of one size, but {parameter} has the shape {values.shape}."
        )
    if sources is None or targets is None:
        return sources or targets, values
    if sorted(sources) != sorted(set(targets)):
        raise InputError(
            f"{parameter} must have each ticker once as a row and once as a column, but its rows "
            f"are {sources} and its columns are {targets}."
        )
    return targets, values[[sources.index(ticker) for ticker in targets]]


def _split_labels(matrix: Any) -> tuple[list[str] | None, list[str] | None, Any]:
    """Return the row labels, the column labels and the cells. Absent labels are None."""
    if isinstance(matrix, pl.DataFrame):
        if matrix.width and not matrix.dtypes[0].is_numeric():
            return list(map(str, matrix.to_series())), matrix.columns[1:], matrix[:, 1:]
        default_names = [f"column_{index}" for index in range(matrix.width)]
        return None, None if matrix.columns == default_names else matrix.columns, matrix
    if not (hasattr(matrix, "columns") and hasattr(matrix, "index")):
        return None, None, matrix
    if matrix.shape[1] == matrix.shape[0] + 1 and matrix.dtypes.iloc[0].kind == "O":
        matrix = matrix.set_index(matrix.columns[0])
    rows, columns = list(map(str, matrix.index)), list(map(str, matrix.columns))
    if sorted(rows) == sorted(columns) and rows != columns:
        return rows, columns, matrix
    # pandas numbers an axis that was given no labels.
    sources, targets = (
        None if labels == list(map(str, range(len(labels)))) else labels
        for labels in (rows, columns)
    )
    return sources, targets, matrix
