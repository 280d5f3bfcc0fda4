"""A ticker's restricted model: the first term of TE, and the innovations it has as a source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.estimation.autoregression.least_squares import LeastSquaresFit
from market_te.estimation.autoregression.likelihood import Likelihood
from market_te.estimation.inputs.transforms import DISCRETIZED, WINSORIZED, TransformedSeries
from market_te.estimation.lag_operators import compute_lagged_sum
from market_te.estimation.screening.lag_features import LagFeature
from market_te.estimation.screening.spectra import TargetResiduals


@dataclass(frozen=True)
class TransformFit:
    """One transform of a ticker, predicted from its own past and the seasonal phase.

    Attributes:
        likelihood: The distribution of the transform around its prediction.
        entropy: The conditional entropy in nats per bin.
        stored_regression: The fit. It lacks its first basis if there is a `refit`.
        refit: Recomputes the fit that has the first basis, which is most of a model's memory.
    """

    likelihood: Likelihood
    entropy: float
    stored_regression: LeastSquaresFit
    refit: Callable[[], LeastSquaresFit] | None = None

    @property
    def regression(self) -> LeastSquaresFit:
        """The fit with all its bases. With a `refit`, each access recomputes the first."""
        if self.refit is None:
            return self.stored_regression
        bases = (*self.refit().bases, *self.stored_regression.bases)
        return replace(self.stored_regression, bases=bases).merge_bases()


@dataclass(frozen=True)
class SourceFeatures:
    """The series through which a ticker can act as a source. Each has mean 0, and 0 if missing.

    Attributes:
        values: (..., feature, time), indexed by `LagFeature.source_feature`.
        innovations: The same shape: the residuals of `values` given their own past, except for
            `PERSISTENT_LEVEL`, which is unchanged. Tests use these (prewhitening), so that a slow
            drift that a target's model missed cannot correlate with a drift in the source.
    """

    values: FloatArray
    innovations: FloatArray


@dataclass(frozen=True)
class AutoregressiveModel:
    """A ticker predicted from its own past: the restricted model of every pair that targets it.

    Attributes:
        series: The ticker's transformed values.
        transform_fits: The fit of each of the `TRANSFORMS`.
        interaction_basis: (function, time), functions of the ticker's previous value by which a
            source's effect may be multiplied.
        features: The ticker as a source.
        spanned_innovations: For each exponential lag feature, (time,) with norm 1: the ticker's own
            innovations under that kernel, projected on the regressors of its `SIGNED_SQRT` fit.
        phase: (time,), each bin's index in the seasonal cycle, or `None` without a period.
    """

    series: TransformedSeries
    transform_fits: Sequence[TransformFit]
    interaction_basis: FloatArray
    features: SourceFeatures
    spanned_innovations: Mapping[LagFeature, FloatArray]
    phase: IntArray | None

    @property
    def residuals(self) -> dict[int, FloatArray]:
        """The residual (time,) of each transform, in units of its scale."""
        return {
            transform: fit.stored_regression.residual
            for transform, fit in enumerate(self.transform_fits)
        }

    @property
    def entropies(self) -> list[float]:
        """The conditional entropy of each transform, in nats per bin."""
        return [fit.entropy for fit in self.transform_fits]

    @property
    def previous_value(self) -> FloatArray:
        """(time,): the standardized winsorized value at lag 1."""
        return compute_lagged_sum(self.features.values[WINSORIZED], 1)

    def restore_bases(self) -> AutoregressiveModel:
        """Return the model with all its bases in memory, for a step that extends its fits often."""
        fits = [
            replace(fit, stored_regression=fit.regression, refit=None)
            for fit in self.transform_fits
        ]
        return replace(self, transform_fits=fits)

    def to_screening_residuals(
        self, residuals: Mapping[int, FloatArray], rows: BoolArray, weight_by_activity: bool
    ) -> TargetResiduals:
        """Package the residuals of some fit of this ticker for the screening tests.

        Args:
            residuals: (time,) for each transform to test.
            rows: (time,), true for the bins to test on.
            weight_by_activity: Whether the tests favour the lags at which the source and the target
                both tend to be non-zero. It is ignored for counts.
        """
        series = self.series
        is_active = None
        if weight_by_activity and not series.is_count:
            is_active = series.transforms[DISCRETIZED] != 0
        return TargetResiduals(
            residuals,
            rows,
            series.is_count,
            self.interaction_basis,
            self.spanned_innovations,
            is_active,
        )

    def __sizeof__(self) -> int:
        """Return the bytes in the bases. Dask moves a task to its data only if it knows that."""
        return sum(
            basis.nbytes for fit in self.transform_fits for basis in fit.stored_regression.bases
        )


def compute_row_losses(likelihood: Likelihood, fit: LeastSquaresFit, rows: BoolArray) -> FloatArray:
    """Compute the negative log-likelihood in nats of a fit's leverage-adjusted predictions.

    Args:
        likelihood: The distribution of the fit's response.
        fit: The fit to evaluate.
        rows: (time,), true for the bins to evaluate. The result has one value for each.
    """
    predictions = fit.leverage_adjusted_mean[rows]
    return likelihood.compute_losses(fit.response[rows], predictions, fit.scale[rows])
