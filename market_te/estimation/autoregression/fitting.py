"""Fitting of each ticker's restricted model.

The linear part is a heterogeneous autoregression (HAR), on sums of lags at several scales, fitted
by feasible weighted least squares. Significant single lags are added, and a learner is then
cross-fitted to the residual.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from market_te.config.method import EstimationMethod
from market_te.core.array_types import FloatArray, IntArray
from market_te.estimation.autoregression.least_squares import (
    LeastSquaresFit,
    add_ridge,
    residualize,
)
from market_te.estimation.autoregression.likelihood import select_likelihood
from market_te.estimation.autoregression.model import (
    AutoregressiveModel,
    SourceFeatures,
    TransformFit,
    compute_row_losses,
)
from market_te.estimation.inputs.transforms import (
    DISCRETIZED,
    SIGNED_SQRT,
    TRANSFORMS,
    WINSORIZED,
    TransformedSeries,
)
from market_te.estimation.lag_operators import (
    compute_lagged_sum,
    compute_multiscale_sums,
    stack_lags,
)
from market_te.estimation.learners.cross_fitting import cross_fit_tasks
from market_te.estimation.learners.task import LearningTask
from market_te.estimation.screening.lag_features import LINEAR_LAG_FEATURE
from market_te.estimation.screening.screener import Screener, get_screener
from market_te.estimation.screening.signed_root import EPSILON, is_diffuse
from market_te.estimation.screening.spectra import TargetResiduals

# White noise exceeds this |z| at one of 120 lags for one ticker in 60.
_SIGNIFICANT_LAG_Z = 3.8
# Trees also read the significant single lags, if there are at most this many.
_MAX_LEARNER_LAGS = 4
# If more than this fraction of the bins share one value, the series is treated as discrete: the
# other values are too few to fit a curve to.
_MAX_MODE_FRACTION = 0.1
# A cubic lets an effect have two turning points. Its argument is clipped at this many standard
# deviations, beyond which outliers would dominate it.
_INTERACTION_DEGREE, _INTERACTION_CLIP = 3, 2.5
# A transform is nonlinear in the conditional mean, which the last few lags nearly determine.
_INTERACTION_LAG_COUNT = 4
# Each transform is regressed on its own past and on that of one other.
_COMPANION_TRANSFORMS = {WINSORIZED: SIGNED_SQRT, SIGNED_SQRT: WINSORIZED, DISCRETIZED: SIGNED_SQRT}


def fit_restricted_models(
    values: FloatArray, phase: IntArray | None, method: EstimationMethod, low_memory: bool = False
) -> list[AutoregressiveModel]:
    """Fit each ticker's model of its own past. The tickers share one learner.

    Args:
        values: (ticker, time), with NaN where missing.
        phase: (time,), each bin's index in the seasonal cycle, or `None` without a period.
        method: Gives the lags and the learner. A method that is not two-stage uses no learner.
        low_memory: Recompute the largest basis on each use. The models then take a third of the
            memory, and are slightly slower to use.

    Returns:
        A model for each row of `values`.
    """
    screener = get_screener(values.shape[1], method.lags)
    builders = [
        _ModelBuilder(TransformedSeries.from_values(row, method.lags), phase, method.lags)
        for row in values
    ]
    single_lags = _select_single_lags(builders, screener)
    tasks = [
        builder.build_task(transform, next(single_lags))
        for builder in builders
        for transform in TRANSFORMS
    ]
    fits = iter(cross_fit_tasks(tasks, method))
    return [
        builder.build_model([next(fits) for _ in TRANSFORMS], screener, low_memory)
        for builder in builders
    ]


class _ModelBuilder:
    """One ticker between its linear fits and its final model.

    Attributes:
        series: The ticker's transformed values.
        linear_fits: Each transform's fit on the multiscale sums and the seasonal phase.
        innovations: (transform, time), the standardized residuals of `linear_fits`.
    """

    def __init__(self, series: TransformedSeries, phase: IntArray | None, lags: int) -> None:
        self.series, self._phase, self._lags = series, phase, lags
        self._standardized = series.standardize(series.transforms)
        self._lag_sums = compute_multiscale_sums(self._standardized, lags)
        self._refits: list[Callable[[], LeastSquaresFit]] = []
        self._likelihoods = [select_likelihood(series, transform) for transform in TRANSFORMS]
        # The first two transforms have the same regressors, so they share one unweighted fit.
        unweighted_residuals = [
            residualize(
                series.transforms[group],
                series.rows,
                _build_regressors(self._lag_sums, group[0], phase),
            )
            for group in ([WINSORIZED, SIGNED_SQRT], [DISCRETIZED])
        ]
        means: FloatArray = series.transforms - np.vstack(unweighted_residuals)
        self.linear_fits = [
            self._fit_weighted(transform, means[transform]) for transform in TRANSFORMS
        ]
        residuals = [
            fit.residual * fit.scale if series.is_count else fit.residual
            for fit in self.linear_fits
        ]
        self.innovations = series.standardize(np.array(residuals))

    def build_task(self, transform: int, single_lags: list[int]) -> LearningTask:
        """Add `single_lags` to the linear fit of `transform`, and return the learner's task."""
        fit = self.linear_fits[transform]
        fit = fit.add_columns(stack_lags(self._standardized[transform], single_lags) / fit.scale)
        if transform == SIGNED_SQRT:
            self._interaction_basis, fit = self._add_interactions(fit)
        learner_lags = single_lags if len(single_lags) <= _MAX_LEARNER_LAGS else []
        lag_columns = stack_lags(self._standardized[WINSORIZED], learner_lags)
        phase_columns = [] if self._phase is None else [self._phase]
        columns = [self._lag_sums[WINSORIZED], *phase_columns, lag_columns]
        inputs: FloatArray = np.vstack(columns, dtype=np.float32)
        return LearningTask(fit, inputs, inputs[:1], self._lags)

    def build_model(
        self, fits: list[LeastSquaresFit], screener: Screener, low_memory: bool
    ) -> AutoregressiveModel:
        """Assemble the model from the final `fits`, one for each transform."""
        transform_fits = []
        for likelihood, fit, refit in zip(self._likelihoods, fits, self._refits, strict=True):
            entropy = float(compute_row_losses(likelihood, fit, fit.rows).mean())
            stored = replace(fit, bases=fit.bases[1:]) if low_memory else fit.merge_bases()
            transform_fits.append(
                TransformFit(likelihood, entropy, stored, refit if low_memory else None)
            )
        features = self._build_source_features()
        lag_features = [
            feature for feature in screener.hypotheses.lag_features if feature.is_exponential
        ]
        sums: FloatArray = np.array(
            [
                feature.apply_kernel(features.innovations[feature.source_feature], 1)
                for feature in lag_features
            ]
        )
        projections: FloatArray = sums - fits[SIGNED_SQRT].residualize_columns(sums)
        projections = projections * self.series.rows
        norms: FloatArray = np.sqrt(np.vecdot(projections, projections))
        projections /= norms[:, None] + EPSILON
        spanned_innovations = dict(zip(lag_features, projections, strict=True))
        return AutoregressiveModel(
            self.series,
            transform_fits,
            self._interaction_basis,
            features,
            spanned_innovations,
            self._phase,
        )

    def _fit_weighted(self, transform: int, mean: FloatArray) -> LeastSquaresFit:
        """Fit `transform` with weights from the noise around an unweighted fit's `mean`."""
        response, rows = self.series.transforms[transform], self.series.rows
        likelihood = self._likelihoods[transform]
        scale = likelihood.estimate_scale(response, mean, rows, self._lags).astype(np.float32)
        centred_mean: FloatArray | None = None
        if self._phase is not None:
            centred_mean = (mean - response[rows].mean()).astype(np.float32)
        regressors = _build_regressors(self._lag_sums, transform, self._phase, centred_mean)
        self._refits.append(
            partial(
                _refit_weighted,
                self.series,
                self._lags,
                transform,
                self._phase,
                centred_mean,
                scale,
            )
        )
        return LeastSquaresFit.from_inputs(response, scale, rows, regressors)

    def _add_interactions(self, fit: LeastSquaresFit) -> tuple[FloatArray, LeastSquaresFit]:
        """Return the interaction basis, and `fit` with the ticker's own past under that basis.

        For a discrete series the basis is its previous discretized value. For a continuous one it
        is polynomials of its previous value, orthonormal under the squared residuals so that their
        tests are independent. The fit gets the ticker's own interactions first, or a noisy copy of
        the ticker would seem to add them.
        """
        series = self.series
        sample = series.transforms[WINSORIZED][series.observed]
        if series.is_count or _count_mode(sample) > _MAX_MODE_FRACTION * len(sample):
            return compute_lagged_sum(self._standardized[None, DISCRETIZED], 1), fit
        recent_values = self._lag_sums[WINSORIZED, :_INTERACTION_LAG_COUNT]
        previous = recent_values[0].clip(-_INTERACTION_CLIP, _INTERACTION_CLIP).astype(np.float64)
        powers: FloatArray = np.vander(previous, _INTERACTION_DEGREE + 1, increasing=True).T
        weights: FloatArray = np.square(fit.residual) * series.rows + EPSILON
        gram: FloatArray = (powers * weights) @ powers.T
        cholesky_factor = np.linalg.cholesky(add_ridge(gram / weights.sum()))
        basis: FloatArray = np.linalg.solve(cholesky_factor, powers)[1:].astype(np.float32)
        columns: FloatArray = (basis[:, None] * recent_values).reshape(-1, len(previous))
        return basis, fit.add_columns(columns / fit.scale)

    def _build_source_features(self) -> SourceFeatures:
        series = self.series
        winsorized, signed_sqrt, discretized = self._standardized
        innovations = self.innovations.copy()
        if series.is_count:
            # A source needs no likelihood, and a root keeps more of a burst than a bit length does.
            signed_sqrt = series.standardize(np.sqrt(series.transforms[WINSORIZED]))
            innovations[SIGNED_SQRT] = self._compute_innovation(signed_sqrt)
        # The magnitude is |x| in the values and √|x| in the innovations. With both, least squares
        # can fit most of a parabola.
        roots = signed_sqrt if series.is_count else series.transforms[SIGNED_SQRT]
        magnitude_innovation = self._compute_innovation(series.standardize(np.abs(roots)))
        magnitude = series.standardize(np.abs(winsorized))
        return SourceFeatures(
            values=np.array([winsorized, signed_sqrt, discretized, magnitude, signed_sqrt]),
            innovations=np.array([*innovations, magnitude_innovation, signed_sqrt]),
        )

    def _compute_innovation(self, values: FloatArray) -> FloatArray:
        """Return the standardized residual of `values` (time,) given their multiscale sums."""
        lag_sums = compute_multiscale_sums(values, self._lags)
        return self.series.standardize(residualize(values, self.series.rows, lag_sums))


def _count_mode(values: FloatArray) -> int:
    """Return how often the most frequent of `values` occurs."""
    return int(np.unique_counts(values).counts.max())


def _build_regressors(
    lag_sums: FloatArray,
    transform: int,
    phase: IntArray | None,
    centred_mean: FloatArray | None = None,
) -> FloatArray:
    """Stack the lag sums of `transform` and of its companion, and the seasonal dummies.

    Seasonality multiplies a rate, so each phase also gets a slope on `centred_mean` if it is given.
    """
    columns = [lag_sums[transform], lag_sums[_COMPANION_TRANSFORMS[transform]]]
    if phase is not None:
        dummies: FloatArray = (np.unique(phase)[:, None] == phase).astype(np.float32)
        columns += [dummies] if centred_mean is None else [dummies, dummies * centred_mean]
    return np.concatenate(columns)


def _refit_weighted(
    series: TransformedSeries,
    lags: int,
    transform: int,
    phase: IntArray | None,
    centred_mean: FloatArray | None,
    scale: FloatArray,
) -> LeastSquaresFit:
    """Repeat `_ModelBuilder._fit_weighted` from arguments that are small enough to keep."""
    regressors = _build_regressors(
        compute_multiscale_sums(series.standardize(series.transforms), lags),
        transform,
        phase,
        centred_mean,
    )
    return LeastSquaresFit.from_inputs(series.transforms[transform], scale, series.rows, regressors)


def _select_single_lags(
    builders: Sequence[_ModelBuilder], screener: Screener
) -> Iterator[list[int]]:
    """Yield, for each transform of each ticker, the lags at which its residual is autocorrelated.

    That is every lag if the autocorrelation is weak but widespread.
    """
    residuals = [
        TargetResiduals({WINSORIZED: fit.residual}, fit.rows, builder.series.is_count)
        for builder in builders
        for fit in builder.linear_fits
    ]
    innovations = np.concatenate([builder.innovations for builder in builders])[:, None]
    [z_scores] = screener.compute_z_by_lag(innovations, residuals, [LINEAR_LAG_FEATURE])
    is_significant = np.abs(z_scores) > _SIGNIFICANT_LAG_Z
    for is_selected in (is_diffuse(z_scores) | is_significant).T:
        yield (np.flatnonzero(is_selected) + 1).tolist()
