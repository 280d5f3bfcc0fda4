"""Cross-fitting of trees and networks, pooled over many tasks or fitted to one."""

import numpy as np
import pytest

from market_te.config.method import parse_method
from market_te.estimation.autoregression.least_squares import LeastSquaresFit
from market_te.estimation.learners.cross_fitting import cross_fit_tasks, load_learner
from market_te.estimation.learners.task import Fold, LearningTask

pytestmark = pytest.mark.parametrize("estimator", ["gbm", "tcn", "nbeats"])

ROW_COUNT = 2000


def make_method(estimator, **options):
    return parse_method(estimator=estimator, **options).resolve_defaults(is_count=False)


def simulate_task(rng, function, sign=1):
    inputs, noise = rng.normal(size=(2, 1, ROW_COUNT)).astype(np.float32)
    [response] = sign * function(inputs) + noise
    fit = LeastSquaresFit.from_inputs(
        response, np.ones(ROW_COUNT), np.ones(ROW_COUNT, bool), inputs
    )
    return LearningTask(fit, inputs, inputs, receptive_field=1, sign=sign)


def compute_log_likelihood_ratio(task, fit):
    """Return the nats by which `fit` improves on the linear regression of `task`."""
    linear_variance, final_variance = (
        np.var(model.response - model.leverage_adjusted_mean) for model in (task.regression, fit)
    )
    return 0.5 * ROW_COUNT * np.log(linear_variance / final_variance)


def test_pooled_tasks_learn_nonlinearity_too_weak_for_one(estimator):
    rng, method = np.random.default_rng(0), make_method(estimator)
    tasks = [simulate_task(rng, lambda x: 0.15 * np.abs(x), (-1) ** index) for index in range(24)]
    pooled_fits = cross_fit_tasks(tasks, method)
    separate_fits = [cross_fit_tasks([task], method)[0] for task in tasks]
    pooled_nats, separate_nats = (
        np.mean([compute_log_likelihood_ratio(*pair) for pair in zip(tasks, fits, strict=True)])
        for fits in (pooled_fits, separate_fits)
    )
    assert pooled_nats == pytest.approx(1000 * 0.15**2 * (1 - 2 / np.pi), rel=0.35)
    assert pooled_nats > separate_nats


def test_nonlinear_task_gets_separate_model_and_noise_tasks_stay_linear(estimator):
    rng = np.random.default_rng(0)
    tasks = [simulate_task(rng, np.square), *(simulate_task(rng, np.zeros_like) for _ in range(20))]
    fits = cross_fit_tasks(tasks, make_method(estimator))
    assert [task.is_nonlinear() for task in tasks] == [True] + [False] * 20
    assert compute_log_likelihood_ratio(tasks[0], fits[0]) > 0.8 * 1000 * np.log(3)
    assert all(fit is task.regression for task, fit in zip(tasks[1:], fits[1:], strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_rc_scores_and_penalizes_the_returned_checkpoint(estimator, seed):
    """Training continues past the best stage, so the last checkpoint is not the one returned."""
    task = simulate_task(np.random.default_rng(seed), lambda x: 0.6 * np.abs(x))
    method = make_method(estimator, regularizer="lsh-rc")
    fold = Fold([task], 0)
    model, rows = load_learner(method)(fold, method, None), fold.get_validation_rows(task)
    penalized, [returned] = model.predict(task.inputs.T[rows]), model.predict_validation_rows()
    np.testing.assert_allclose(penalized - penalized.mean(), returned - returned.mean(), atol=1e-4)
    correlation = np.corrcoef(returned, task.labels[rows])[0, 1]
    assert model.score == pytest.approx(-0.5 * np.log1p(-(correlation**2)), rel=0.05)
