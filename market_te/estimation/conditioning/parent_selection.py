"""Select the tickers that a target is conditioned on, by greedy forward selection.

This is the non-uniform embedding of multivariate transfer entropy. A ticker that is not selected
adds nothing given the selected ones, so conditioning on it too would change little. That keeps the
fits small among thousands of tickers.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.core.limits import compute_min_rows
from market_te.estimation.autoregression.least_squares import residualize
from market_te.estimation.autoregression.model import AutoregressiveModel
from market_te.estimation.conditioning.factor_analysis import (
    MARKET_ABSORPTION_LAGS,
    MIN_COPY_CORRELATION,
    compute_multiple_correlation,
)
from market_te.estimation.conditioning.partial_regression import PartialRegression
from market_te.estimation.conditioning.splines import build_spline_columns
from market_te.estimation.inputs.transforms import SIGNED_SQRT, WINSORIZED
from market_te.estimation.interface import MARKET_INDEX, NO_TICKER_INDEX
from market_te.estimation.lag_operators import compute_multiscale_sums, stack_lags
from market_te.estimation.screening.conditional_screening import (
    ScreeningResult,
    complete_screening,
    screen_residuals,
)
from market_te.estimation.screening.forward_selection import (
    build_all_feature_columns,
    build_innovation_columns,
    build_term_columns,
)
from market_te.estimation.screening.lag_features import LagTerm
from market_te.estimation.screening.score_statistics import ScoreStatistics
from market_te.estimation.screening.signed_root import EPSILON
from market_te.estimation.screening.source_panel import SourcePanel

# Each round can add a term for every source. Few edges have more terms than this that matter.
_MAX_ROUNDS = 5
_MAX_CANDIDATES = 48
# A term adds about six columns, and a fit needs ten rows for each.
_ROWS_PER_TERM, _MAX_TERMS = 60, 40
# Noise exceeds a test's selection cost by m nats about once in 10 exp(m) pairs. The required margin
# is 0 at this many tickers and rises with more, so that noise adds a term to one target in five.
_ZERO_MARGIN_TICKER_COUNT = 3
# A candidate is collinear with a selected term if it has this correlation with it, or loses this
# fraction of its covariance to it.
_COLLINEARITY_THRESHOLD = 0.5
# One near copy explains the target decisively better than another at a likelihood ratio of 100.
_DECISIVE_NATS = np.log(100)
# A ticker's common component is conditioned on for this many lags. Screening finds any later one.
_COMMON_COMPONENT_LAGS = 10
# A factor can reach a target later without moving it in the same bin. That takes many columns, so
# noise may add them for only one target in a hundred.
_OTHER_FACTOR_P_VALUE = 0.01

type _Candidate = tuple[int, LagTerm]  # a source's index, and its term


def screen_given_parents(
    first_series: int, models: Sequence[AutoregressiveModel], panel: SourcePanel
) -> ScreeningResult:
    """Screen a block of targets, conditioned on the factors and each target's other parents.

    Args:
        first_series: The index in `panel` of the block's first target.
        models: The targets' autoregressive models.
        panel: The sources and the factors.
    """
    selectors = [
        _ParentSelector(model.restore_bases(), target, panel)
        for target, model in enumerate(models, first_series)
    ]
    active = list(range(len(models)))
    statistics = screen_residuals(models, [selector.fit for selector in selectors], panel)
    for _ in range(_MAX_ROUNDS):
        active = [index for index in active if selectors[index].add_parents(statistics[index])]
        if not active:
            break
        active_models = [models[index] for index in active]
        active_fits = [selectors[index].fit for index in active]
        updated = screen_residuals(active_models, active_fits, panel)
        statistics = statistics.replace_pairs(active, updated)
    fits = [selector.fit for selector in selectors]
    baselines = [selector.fit_with_proxies() for selector in selectors]
    return complete_screening(models, fits, baselines, panel, statistics)


class _ParentSelector:
    """One target's growing set of conditioning series, and the `fit` on them."""

    def __init__(self, model: AutoregressiveModel, target: int, panel: SourcePanel) -> None:
        self._model, self._target, self._panel = model, target, panel
        self._rows = model.series.rows
        self._columns: dict[int, list[FloatArray]] = {}
        self._terms: list[_Candidate] = []
        self._twins: dict[int, int] = {}
        self._last_lags: dict[int, int] = {}
        self._candidate_terms: dict[int, LagTerm] = {}
        if len(panel.common):
            lags = panel.method.lags
            common_component = panel.common.compute_common_component(target).values
            recent_sums = compute_multiscale_sums(
                common_component[[WINSORIZED, SIGNED_SQRT]], min(lags, _COMMON_COMPONENT_LAGS)
            )
            broadest_factor = panel.common.series.values[-1, WINSORIZED]
            factor_sums = compute_multiscale_sums(broadest_factor, lags)
            self._columns[MARKET_INDEX] = [*recent_sums, factor_sums]
            self._twins = dict.fromkeys(self._find_market_copies(), MARKET_INDEX)
        self._update_fit()
        if len(panel.common) > 1:
            self._add_other_factors()

    def add_parents(self, statistics: ScoreStatistics) -> bool:
        """Add the terms that `statistics`, of the current residuals, support. Return if any was."""
        panel = self._panel
        capacity = min(int(self._rows.sum()) // _ROWS_PER_TERM, _MAX_TERMS) - len(self._terms)
        added = []
        for source, term in self._select_candidates(statistics)[: max(capacity, 0)]:
            self._terms.append((source, term))
            rows = self._rows & panel.complete_rows[source]
            if rows.sum() >= compute_min_rows(panel.method.lags, None):
                self._rows = rows
                added.append((self._add_term(source, term), source, term))
        if not added:
            return False
        self._update_fit()
        has_splines = False
        for series, source, term in added:
            splines = build_spline_columns(self._model, self.fit, panel.get_features(source), term)
            self._columns[series] += splines
            has_splines |= bool(splines)
        if has_splines:
            self._update_fit()
        return True

    def fit_with_proxies(self) -> PartialRegression:
        """Return the fit that also has the candidates which a parent made redundant.

        They are proxies for part of that parent, so that part is not its direct contribution.
        """
        parents = self.fit.ticker_indices
        proxy_columns = {
            source: [build_term_columns(self._model, self._panel.get_features(source), term)]
            for source, term in self._candidate_terms.items()
            if source not in parents
        }
        if not proxy_columns:
            return self.fit
        fit = PartialRegression.fit(self._model, self._columns | proxy_columns, self._rows)
        return replace(fit, twins=self.fit.twins)

    def _find_market_copies(self) -> list[int]:
        """Return the sources that cannot be told from the target's factors, such as an index."""
        panel = self._panel
        if not (sources := [source for source in panel.factor_copies if source != self._target]):
            return []
        component = panel.common.compute_common_component(self._target).innovations[WINSORIZED]
        factors = np.array([component, panel.common.series.innovations[-1, WINSORIZED]])
        innovations: FloatArray = panel.innovations[sources, WINSORIZED, None]
        correlations = compute_multiple_correlation(innovations, factors).max(axis=1)
        return np.compress(correlations >= MIN_COPY_CORRELATION, sources).tolist()

    def _add_other_factors(self) -> None:
        """Add every factor's recent past, if it predicts what the target's own component left."""
        factors, lags = self._panel.common.series.values[:, WINSORIZED], self._panel.method.lags
        recent_values = stack_lags(factors, range(1, min(lags, MARKET_ABSORPTION_LAGS) + 1))
        columns = recent_values.reshape(-1, factors.shape[1])
        residual = self.fit.compute_residuals(self._model)[WINSORIZED]
        unexplained = residualize(residual, self._rows, columns)
        r_squared = 1 - unexplained[self._rows].var() / (residual[self._rows].var() + EPSILON)
        if r_squared * self._rows.sum() > special.chdtri(len(columns), _OTHER_FACTOR_P_VALUE):
            self._columns[MARKET_INDEX].append(columns)
            self._update_fit()

    def _update_fit(self) -> None:
        fit = PartialRegression.fit(self._model, self._columns, self._rows)
        self.fit = replace(fit, twins=dict(self._twins), last_lags=dict(self._last_lags))

    def _select_candidates(self, statistics: ScoreStatistics) -> list[_Candidate]:
        """Select the strongest source's best term, then the strongest given that one, and so on."""
        hypotheses = statistics.hypotheses
        tests = statistics.select_best_tests(hypotheses.uniform_weights)
        margin = np.log(len(tests) / _ZERO_MARGIN_TICKER_COUNT)
        nats: FloatArray = tests["log_likelihood_ratio"]
        thresholds: FloatArray = tests["selection_cost"] + margin
        excess: FloatArray = nats - thresholds
        excess[self._target] = 0
        candidate_count = min(int(np.sum(excess > 0)), _MAX_CANDIDATES)
        strongest = np.argsort(-excess, kind="stable")[:candidate_count]
        best_terms = zip(strongest.tolist(), hypotheses.get_terms(tests[strongest]), strict=True)
        candidates = [candidate for candidate in best_terms if candidate not in self._terms]
        self._candidate_terms = dict(candidates) | self._candidate_terms
        if len(candidates) < 2:
            return candidates
        sources = [source for source, _ in candidates]
        transforms = [term.lag_feature.target_transform for _, term in candidates]
        by_transform = list(self.fit.compute_residuals(self._model).values())
        residuals: FloatArray = np.vstack(by_transform) * self._rows
        directions = self._compute_directions(candidates, residuals)
        order = _run_matching_pursuit(
            directions, residuals, transforms, nats[sources], thresholds[sources]
        )
        return [candidates[index] for index in order]

    def _compute_directions(
        self, candidates: list[_Candidate], residuals: FloatArray
    ) -> FloatArray:
        """Return (candidate, time): the unit vector along which each one would move the fit."""
        model = self._model
        directions: FloatArray = np.empty((len(candidates), len(self._rows)), np.float32)
        for index, (source, term) in enumerate(candidates):
            features = self._panel.get_features(source)
            columns = build_innovation_columns(model, features, term) * model.series.rows
            directions[index] = columns @ residuals[term.lag_feature.target_transform] @ columns
        if MARKET_INDEX in self._columns:
            # Given their sum, independent tickers are proxies for each other too.
            market_columns = np.vstack(self._columns[MARKET_INDEX])
            directions = residualize(directions, self._rows, market_columns) * self._rows
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + EPSILON
        return directions

    def _add_term(self, source: int, term: LagTerm) -> int:
        """Add a term's columns, and return their series: the source, or a near copy of it."""
        panel, model = self._panel, self._model
        copies = self._find_near_copies(source, term).tolist()
        representatives = [self._twins.get(copy, copy) for copy in copies]
        series = next((index for index in representatives if index in self._columns), copies[0])
        self._twins |= {copy: series for copy in copies if copy not in (series, *self._columns)}
        columns = build_all_feature_columns(model, panel.get_features(copies[0]), term)
        self._columns.setdefault(series, []).append(columns)
        kernel_span = 0 if term.lag_feature.is_exponential else term.lag_feature.width - 1
        if series != MARKET_INDEX:
            self._last_lags.setdefault(series, term.lag + kernel_span)
        if len(panel.common) and source not in panel.factor_copies:
            # Where a source appears to act, it may be a proxy for the factors.
            component = panel.common.compute_common_component(source)
            self._columns[MARKET_INDEX].append(build_innovation_columns(model, component, term))
        return series

    def _find_near_copies(self, source: int, term: LagTerm) -> IntArray:
        """Return those of `source` and its near copies that fit as well as the best, best first."""
        model, panel = self._model, self._panel
        innovations, norms = panel.innovations[:, WINSORIZED], panel.innovation_norms
        covariances: FloatArray = innovations @ innovations[source]
        thresholds: FloatArray = MIN_COPY_CORRELATION * norms * norms[source]
        is_copy: BoolArray = np.abs(covariances) >= thresholds
        is_copy[source], is_copy[self._target] = True, False
        if len(copies := np.flatnonzero(is_copy)) == 1:
            return copies
        transform = term.lag_feature.target_transform
        baseline = self.fit.build_baseline(model, transform, NO_TICKER_INDEX)
        residuals: FloatArray = np.empty((len(copies), int(self._rows.sum())), np.float64)
        for index, copy in enumerate(copies.tolist()):
            columns = build_all_feature_columns(model, panel.get_features(copy), term)
            residuals[index] = baseline.add_columns(columns / baseline.scale).residual[self._rows]
        sum_of_squares: FloatArray = np.vecdot(residuals, residuals)
        # The Gaussian negative log-likelihood, up to a constant.
        losses: FloatArray = np.log(sum_of_squares) * residuals.shape[1] / 2
        order = np.argsort(losses, kind="stable")
        is_tied: BoolArray = losses[order] < losses.min() + _DECISIVE_NATS
        return copies[order[is_tied]]


def _run_matching_pursuit(
    directions: FloatArray,
    residuals: FloatArray,
    transforms: list[int],
    nats: FloatArray,
    thresholds: FloatArray,
) -> list[int]:
    """Return the indices of the candidates to add, in order.

    A candidate's log-likelihood ratio shrinks with the covariance that earlier selections leave.
    That is approximate, so a candidate that they change much is deferred to the next round.

    Args:
        directions: (candidate, time), unit vectors.
        residuals: (transform, time).
        transforms: By candidate, the transform that it was tested on.
        nats: (candidate,), the log-likelihood ratios.
        thresholds: (candidate,), the log-likelihood ratios that they must exceed.
    """
    correlations: FloatArray = directions @ directions.T
    covariances: FloatArray = directions @ residuals.T
    tested_cells = np.arange(len(transforms)), transforms
    initial_covariances = covariances[tested_cells]
    is_deferred = np.zeros(len(transforms), np.bool_)
    selected: list[int] = []
    while True:
        remaining: FloatArray = covariances[tested_cells] / initial_covariances
        is_deferred |= remaining < 1 - _COLLINEARITY_THRESHOLD
        remaining_nats: FloatArray = nats * np.square(remaining.clip(max=1))
        excess: FloatArray = np.where(is_deferred, 0, remaining_nats - thresholds)
        if excess.max() <= 0:
            return selected
        selected.append(best := int(excess.argmax()))
        covariances -= np.outer(correlations[best], covariances[best])
        is_deferred |= np.abs(correlations[best]) > _COLLINEARITY_THRESHOLD
