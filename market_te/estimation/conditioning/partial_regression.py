"""A target's regression on its conditioning series, with its own past partialled out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray
from market_te.estimation.autoregression.least_squares import LeastSquaresFit, add_ridge
from market_te.estimation.autoregression.model import AutoregressiveModel
from market_te.estimation.interface import MARKET_INDEX, NO_TICKER_INDEX


@dataclass(frozen=True)
class PartialRegression:
    """What the conditioning series add to each transform's autoregressive model.

    Attributes:
        series_indices: The conditioning series: indices of tickers, or MARKET_INDEX.
        contributions: (transform, series, time), each one's part of the joint fit, in the units of
            the autoregressive residual.
        leave_one_out_fits: (transform, series, time), the fit of all series but that one, which is
            the baseline when that series is the source.
        ticker_effects: (transform, time), the tickers' total effect, in the transform's own units.
        rows: (time,), true where all the conditioning series were observed.
        columns: By series, its regressors as `fit` takes them. Empty if no refit will need them.
        twins: Maps a near copy to the conditioning series that represents it.
        last_lags: By ticker, the last lag of the term for which it was selected.
    """

    series_indices: Sequence[int]
    contributions: FloatArray
    leave_one_out_fits: FloatArray
    ticker_effects: FloatArray
    rows: BoolArray
    columns: Mapping[int, Sequence[FloatArray]]
    twins: Mapping[int, int] = field(default_factory=dict)
    last_lags: Mapping[int, int] = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        model: AutoregressiveModel,
        columns: Mapping[int, Sequence[FloatArray]],
        rows: BoolArray,
    ) -> PartialRegression:
        """Regress each transform's residual on all the conditioning series jointly.

        Args:
            model: The target's autoregressive model.
            columns: By series, its blocks of regressors (column, time), in the response's units.
            rows: (time,), true where all of them were observed.
        """
        transform_count = len(model.transform_fits)
        fits = np.zeros((2, transform_count, len(columns), len(rows)), np.float32)
        ticker_effects = np.zeros((transform_count, len(rows)), np.float32)
        if columns:
            all_blocks = [block for blocks in columns.values() for block in blocks]
            design = np.vstack(all_blocks, dtype=np.float32)
            column_counts = [sum(map(len, blocks)) for blocks in columns.values()]
            membership = np.repeat(np.eye(len(columns), dtype=np.bool_), column_counts, axis=1)
            is_ticker: BoolArray = np.not_equal(list(columns), MARKET_INDEX)
            for transform, transform_fit in enumerate(model.transform_fits):
                slopes, fits[:, transform] = _fit_groups(
                    transform_fit.regression, design, membership
                )
                ticker_effects[transform] = slopes[is_ticker].sum(axis=0) @ design
        copied_columns = {series: list(blocks) for series, blocks in columns.items()}
        return cls(list(columns), fits[0], fits[1], ticker_effects, rows, copied_columns)

    def __sizeof__(self) -> int:
        return self.contributions.nbytes + self.leave_one_out_fits.nbytes

    @property
    def ticker_indices(self) -> list[int]:
        """The tickers that have a leave-one-out fit: the conditioning ones and their twins."""
        return [index for index in (*self.series_indices, *self.twins) if index != MARKET_INDEX]

    def compute_residuals(
        self, model: AutoregressiveModel, source: int = NO_TICKER_INDEX
    ) -> dict[int, FloatArray]:
        """Return by transform the residual of `model`, given every series but index `source`."""
        position = self._find_position(source)
        if position is None:
            fits = self.contributions.sum(axis=1)
        else:
            fits = self.leave_one_out_fits[:, position]
        return {index: residual - fits[index] for index, residual in model.residuals.items()}

    def build_baseline(
        self, model: AutoregressiveModel, transform: int, source: int
    ) -> LeastSquaresFit:
        """Return the restricted fit of one pair, to which the source's terms can be added.

        It also spans the other series' part of the joint fit, so adding those terms reproduces the
        joint fit.

        Args:
            model: The target's autoregressive model.
            transform: The index of the target's transform.
            source: The index of the series to leave out.
        """
        regression = model.transform_fits[transform].regression
        contributions = self.contributions[transform]
        if not self.series_indices:
            return regression
        if (position := self._find_position(source)) is None:
            return regression.add_columns(contributions.sum(axis=0)[None])
        other_contributions = np.delete(contributions, position, axis=0).sum(axis=0)
        leave_one_out_fit = self.leave_one_out_fits[transform, position]
        return regression.add_columns(np.array([leave_one_out_fit, other_contributions]))

    def list_other_columns(self, source: int) -> list[FloatArray]:
        """Return the blocks of `columns` of every series but index `source`."""
        excluded = self.twins.get(source, source)
        others = (blocks for series, blocks in self.columns.items() if series != excluded)
        return [block for blocks in others for block in blocks]

    def _find_position(self, source: int) -> int | None:
        """Return the position in `series_indices` of `source` or of the twin that represents it."""
        series = self.twins.get(source, source)
        return self.series_indices.index(series) if series in self.series_indices else None


def _fit_groups(
    restricted: LeastSquaresFit, design: FloatArray, membership: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Fit `design` (column, time), whose groups `membership` (series, column) marks.

    Returns:
        The slopes (series, column), and (2, series, time): each series' contribution, and the fit
        without it.
    """
    # By Frisch–Waugh–Lovell the restricted model is removed from the small Gram matrix, which saves
    # passes over the columns.
    [basis] = restricted.bases
    weighted: FloatArray = design * (restricted.rows / restricted.scale)
    projections: FloatArray = weighted @ basis.T
    gram = add_ridge((weighted @ weighted.T).astype(np.float64))
    inverse: FloatArray = np.linalg.inv(gram - projections @ projections.T)
    slopes: FloatArray = inverse @ (weighted @ restricted.residual)
    # Leaving a series out moves the slopes along its columns of the inverse, until its own are 0.
    is_same_series: BoolArray = membership.T @ membership
    steps: FloatArray = np.linalg.solve(inverse * is_same_series, slopes)
    leave_one_out_slopes: FloatArray = slopes - (steps * membership) @ inverse.T
    # Exact zeros, or a later fit would scale a series' own rounding errors up to its effect.
    leave_one_out_slopes = leave_one_out_slopes * ~membership
    coefficients = np.concatenate([slopes * membership, leave_one_out_slopes], dtype=np.float32)
    fits: FloatArray = coefficients @ design / restricted.scale
    fits = fits - coefficients @ projections @ basis
    return coefficients[: len(membership)], fits.reshape(2, len(membership), -1)
