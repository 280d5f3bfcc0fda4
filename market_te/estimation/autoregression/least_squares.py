"""Weighted least squares in single precision, updated by block Gram–Schmidt orthogonalization."""

from dataclasses import dataclass, replace

import numpy as np

from market_te.core.array_types import BoolArray, FloatArray

# A hundred times the float32 rounding error, so that duplicate columns can be solved for.
_RIDGE = 1e-5
# A direction with a smaller eigenvalue, relative to the columns' norms, is float32 rounding error.
_RANK_TOLERANCE = 1e-4
# A bin that is fitted almost exactly leaves a residual that is mostly rounding error.
_MAX_LEVERAGE = 0.9
# Up to this many rows, BLAS spends longer on packing two matrices than on their product.
_MAX_VECMAT_ROWS = 5


@dataclass(frozen=True, eq=False)
class LeastSquaresFit:
    """A weighted least-squares fit, to which columns can be added without refitting.

    Attributes:
        response: (time,), the dependent variable.
        scale: (time,), the noise's standard deviation up to a constant. A bin's weight is 1/scale².
        rows: (time,), true for the bins that are fitted.
        bases: Blocks (column, time) that together are an orthonormal basis, over `rows`, of the
            weighted design matrix.
        residual: (time,), in units of `scale`. It covers every bin, not only `rows`.
        leverage: (time,), the diagonal of the hat matrix.
    """

    response: FloatArray
    scale: FloatArray
    rows: BoolArray
    bases: tuple[FloatArray, ...]
    residual: FloatArray
    leverage: FloatArray | float = 0.0

    @classmethod
    def from_inputs(
        cls, response: FloatArray, scale: FloatArray, rows: BoolArray, inputs: FloatArray
    ) -> LeastSquaresFit:
        """Regress `response` on an intercept and `inputs`.

        Args:
            response: (time,), the dependent variable.
            scale: (time,), the noise's standard deviation up to a constant.
            rows: (time,), true for the bins to fit.
            inputs: (column, time), not divided by `scale`.
        """
        scale = scale.astype(np.float32)
        columns = np.empty((1 + len(inputs), len(rows)), np.float32)
        columns[0] = 1 / scale
        row_weights, weighted_inputs = columns[0], columns[1:]
        np.multiply(inputs, row_weights, out=weighted_inputs)
        # Centre first: float32 would lose small changes beside a large mean.
        mean = response[rows].mean()
        centred: FloatArray = (response - mean).astype(np.float32)
        return cls(response, scale, rows, (), centred / scale).add_columns(columns)

    def residualize_columns(self, columns: FloatArray) -> FloatArray:
        """Return the residuals of `columns` (column, time) after projection on the `bases`."""
        residuals: FloatArray = columns.astype(np.float32)
        masked: FloatArray = residuals * self.rows.astype(np.float32)
        for basis in self.bases:
            residuals -= _multiply_matrices(_multiply_matrices(masked, basis.T), basis)
        return residuals

    def add_columns(self, columns: FloatArray) -> LeastSquaresFit:
        """Return the fit with `columns` (column, time) added, already divided by `scale`.

        Directions that are collinear with the fit, or with each other, are dropped.
        """
        if not len(columns):
            return self
        columns = columns.astype(np.float32, copy=False)
        mask: FloatArray = self.rows.astype(np.float32)
        orthogonal = self.residualize_columns(columns) if self.bases else columns
        masked: FloatArray = orthogonal * mask
        gram: FloatArray = _multiply_matrices(masked, masked.T).astype(np.float64)
        squared_norms: FloatArray = np.square(columns) @ mask if self.bases else gram.diagonal()
        norms: FloatArray = np.sqrt(squared_norms) + 1e-15
        normalized_gram: FloatArray = gram / norms / norms[:, None]
        eigenvalues, eigenvectors = np.linalg.eigh(normalized_gram)
        is_independent = eigenvalues > _RANK_TOLERANCE
        independent_eigenvalues: FloatArray = eigenvalues[is_independent, None]
        singular_values: FloatArray = np.sqrt(independent_eigenvalues)
        whitening: FloatArray = eigenvectors.T[is_independent] / norms / singular_values
        basis = _multiply_matrices(whitening.astype(np.float32), orthogonal)
        coefficients: FloatArray = basis @ (self.residual * mask)
        residual: FloatArray = self.residual - coefficients @ basis
        leverage = self.leverage + np.einsum("kt,kt->t", basis, basis)
        bases = (*self.bases, basis)
        return LeastSquaresFit(self.response, self.scale, self.rows, bases, residual, leverage)

    def merge_bases(self) -> LeastSquaresFit:
        """Return the same fit with its bases in one array, to which adding columns is faster."""
        return replace(self, bases=(np.concatenate(self.bases),)) if self.bases[1:] else self

    @property
    def fitted_mean(self) -> FloatArray:
        """(time,): the in-sample prediction of `response`."""
        return self.response - self.residual * self.scale

    @property
    def leverage_adjusted_mean(self) -> FloatArray:
        """(time,): the prediction whose residual is divided by √(1 − leverage), as in HC2.

        An in-sample residual is too small by the same factor as the leave-one-out residual is too
        large. Their geometric mean has the variance of the noise, so overfitting gains nothing.
        """
        leverage = np.minimum(self.leverage, _MAX_LEVERAGE)
        shrinkage: FloatArray = np.sqrt(1 - leverage)
        adjusted_residual: FloatArray = self.residual / shrinkage
        return self.response - adjusted_residual * self.scale


def residualize(values: FloatArray, rows: BoolArray, inputs: FloatArray) -> FloatArray:
    """Return ordinary least-squares residuals, faster than a `LeastSquaresFit` would.

    Args:
        values: (..., time), one or more responses.
        rows: (time,), true for the bins to fit. The residuals cover every bin.
        inputs: (column, time), the regressors besides the intercept.
    """
    mask: FloatArray = rows.astype(np.float32)
    row_count = mask.sum()
    row_weights: FloatArray = rows / rows.sum()
    value_means: FloatArray = values @ row_weights
    centred: FloatArray = (values - value_means[..., None]).astype(np.float32)
    masked: FloatArray = inputs * mask
    input_means: FloatArray = inputs @ mask / row_count
    gram = add_ridge((masked @ masked.T).astype(np.float64))
    centred_gram: FloatArray = gram - row_count * np.outer(input_means, input_means)
    cross_products: FloatArray = masked @ centred.T
    slopes: FloatArray = np.linalg.solve(centred_gram, cross_products).T.astype(np.float32)
    offsets: FloatArray = slopes @ input_means
    return centred - slopes @ inputs + offsets[..., None]


def add_ridge(gram: FloatArray) -> FloatArray:
    """Return `gram` (..., column, column) with a small ridge, which makes it safe to invert."""
    diagonal: FloatArray = np.einsum("...kk->...k", gram)
    ridge: FloatArray = _RIDGE * diagonal + 1e-9
    identity, ridge_column = np.eye(gram.shape[-1]), ridge[..., None]
    penalty: FloatArray = identity * ridge_column
    return gram + penalty


def _multiply_matrices(left: FloatArray, right: FloatArray) -> FloatArray:
    return np.vecmat(left, right) if len(left) <= _MAX_VECMAT_ROWS else left @ right
