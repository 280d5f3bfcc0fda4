"""Experiments on a recorded session of quotes and trades, for docs/experiments.md.

python benchmarks/recorded.py PATH [peers] [figure6] [ablation] [models] [edges] [nulls]
"""

import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import combinations, pairwise
from unittest.mock import patch

import matplotlib.pyplot as plt
import numpy as np
from ablation import REGULARIZERS, disable_learners, disable_structure, disable_weighting
from common import DOCS_DIRECTORY, format_table, time_call, update_docs
from peer_methods import LAGS, run_pyinform_scan
from recorded_session import METHOD_COLUMNS, SCORE_COLUMNS, read_session, run_market_te
from reference_methods import run_fast_knn, run_innovation_correlation

from market_te import consistency, influence
from market_te.config.method import parse_method
from market_te.estimation.learners import cross_fitting
from market_te.estimation.learners.task import Fold
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL, compute_q_values
from market_te.estimation.pipeline import two_stage
from market_te.estimation.screening.lag_features import build_lag_features
from market_te.estimation.shrinkage import empirical_bayes

PAGE = "experiments.md"
DEFAULT_ESTIMATORS = ("tcn", "gbm")  # for price changes and for counts
START_MINUTES = (0, 5, 10, 20, 40, 80, 160, 240, 320)
GAP_MINUTES = (5, 10, 20, 40, 80, 160, 320)
TABULATED_GAPS = (0, 4, 6)  # indices into GAP_MINUTES
KNN_TARGET_COUNT = 4


def record_argument(module, function_name, argument_index, recorded):
    """Patch a function of `module` to append one argument of each call to the list `recorded`."""
    function = getattr(module, function_name)

    def call_and_record(*args):
        recorded.append(args[argument_index])
        return function(*args)

    return patch.object(module, function_name, call_and_record)


def score_all_lag_methods(session):
    """Score the reference methods that use all lags, on the quotes of `session`."""
    methods = {
        "PyInform's scan": lambda values: run_pyinform_scan(values, range(values.shape[1])),
        "Granger": partial(run_market_te, estimator="granger"),
    }
    rows = [
        [series.name, name, *series.score_method(method)]
        for series in session[:2]
        for name, method in methods.items()
    ]
    update_docs(PAGE, "peers", format_table(["Series", "Method", *METHOD_COLUMNS], rows))


def reproduce_figure6(session):
    """Plot top-8 consistency against the gap between windows."""
    figure, axes = plt.subplots(2, 3, figsize=(15, 8), sharey=True, layout="constrained")
    rows, labels = [], [f"{gap}m" for gap in GAP_MINUTES]
    for series, panels in zip(session[:2], axes, strict=True):
        targets = np.linspace(0, series.values.shape[1] - 1, KNN_TARGET_COUNT).astype(int)
        methods = {
            name: partial(run_market_te, estimator=name) for name in ("gbm", "tcn", "granger")
        }
        methods["correlation"] = run_innovation_correlation
        methods["knn"] = lambda values, targets=targets: [run_fast_knn(values, targets)]
        for index, (name, method) in enumerate(methods.items()):
            scores = {start: method(series.get_window(60 * start))[0] for start in START_MINUTES}
            curves = np.array([_average_consistency(scores, gap, targets) for gap in GAP_MINUTES]).T
            if name == "knn":
                curves[:2] = np.nan
            style = "x--" if name == "tcn" else "o-"  # a solid line would hide the GBM's
            for panel, curve in zip(panels, curves, strict=True):
                panel.plot(labels, curve, style, color=f"C{index}", label=name)
            cells = (", ".join(f"{x:.2f}" for x in curves[:, gap]) for gap in TABULATED_GAPS)
            rows.append([series.name, name, *(cell.replace("nan", "–") for cell in cells)])
        tied = np.zeros_like(scores[0])
        chance = consistency(tied, tied).chance
        titles = ("rows", "columns", f"{KNN_TARGET_COUNT} columns")
        for panel, title in zip(panels, titles, strict=True):
            panel.axhline(chance, color="grey", ls="--", label="chance")
            panel.axvspan(-0.3, 3.5, color="0.93", label="windows overlap")
            panel.set(title=f"{series.name}, {title}", ylim=(0, 1.02), xlim=(-0.3, 6.3))
    figure.supxlabel("gap between windows (recorded data)")
    figure.supylabel("top-8 average precision")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(DOCS_DIRECTORY / "images" / "figure6.png", dpi=80)
    header = ["Series", "Method", *(f"{GAP_MINUTES[gap]} minutes apart" for gap in TABULATED_GAPS)]
    update_docs(PAGE, "figure6", format_table(header, rows))


def _average_consistency(scores, gap, targets):
    """Return the mean row, column and `targets` consistency of windows `gap` minutes apart."""
    results = [
        consistency(scores[earlier], scores[later])
        for earlier, later in combinations(START_MINUTES, 2)
        if later - earlier == gap
    ]
    values = [(result.row, result.column, result.by_target[targets].mean()) for result in results]
    return np.mean(values, axis=0)


def run_ablation(session):
    """Score the default pipeline with one stage disabled at a time."""
    variants = {
        "default": ({}, nullcontext),
        "no regularizer": ({"regularizer": "none"}, nullcontext),
        "linear terms only": ({}, disable_learners),
        "no hypothesis weighting": ({}, disable_weighting),
        "no structured component": ({}, disable_structure),
    }
    rows = []
    for series, estimator in zip(session[:2], DEFAULT_ESTIMATORS, strict=True):
        for label, (options, apply_patch) in variants.items():
            with apply_patch():
                results = [
                    run_market_te(window, estimator=estimator, threads=1, **options)
                    for window in series.list_windows()
                ]
            rows.append([series.name, estimator, label, *series.format_scores(results)])
    header = ["Series", "Model", "Variant", *SCORE_COLUMNS]
    update_docs(PAGE, "recorded-ablation", format_table(header, rows))


def measure_learner_gains(session):
    """Train each shared learner on one window, and score it on the next window's tasks."""
    rows = []
    for series in session[:2]:
        restricted_groups, edge_groups = [], []
        for window in series.list_windows():
            with record_argument(cross_fitting, "_cross_fit_group", 0, groups := []):
                influence(window, "gbm", threads=1)
            shared = [tasks for tasks in groups if len(tasks) > 1]
            restricted_groups.append([tasks for tasks in shared if not tasks[0].has_context])
            edge_groups.append([tasks for tasks in shared if tasks[0].has_context])
        for estimator in ("gbm", "tcn"):
            for regularizer in REGULARIZERS[estimator]:
                method = parse_method(estimator=estimator, regularizer=regularizer)
                cells = [
                    _format_gain(method.resolve_defaults(False), groups_by_window)
                    for groups_by_window in (restricted_groups, edge_groups)
                ]
                rows.append([series.name, estimator, regularizer, *cells])
    header = ["Series", "Model", "Regularizer", "Restricted model", "Edge model"]
    update_docs(PAGE, "models", format_table(header, rows))


def _format_gain(method, groups_by_window):
    """Return millinats per bin beyond the linear terms, with the standard error over windows."""
    window_gains = []
    for earlier, later in pairwise(groups_by_window):
        gains = []
        for train_tasks, test_tasks in zip(earlier, later, strict=False):
            width = max(len(task.inputs) for task in train_tasks)
            channel_count = max(len(task.channels) for task in train_tasks)
            test_tasks = [
                replace(task, inputs=task.inputs[:width], channels=task.channels[:channel_count])
                for task in test_tasks
            ]
            model = cross_fitting.load_learner(method)(Fold(train_tasks, 0), method, None)
            train_output, train_labels = _predict_held_out(model, Fold(train_tasks, 0))
            output, labels = _predict_held_out(model, Fold(test_tasks, 0))
            slope = max(train_output @ train_labels, 0) / (train_output @ train_output + 1e-9)
            # Half the log variance ratio, times 1,000.
            gains.append(500 * np.log(np.var(labels) / np.var(labels - slope * output)))
        window_gains += [np.mean(gains)] if gains else []
    standard_error = np.std(window_gains, ddof=1) / np.sqrt(len(window_gains))
    return f"{np.mean(window_gains):.2f} ± {standard_error:.2f}"


def _predict_held_out(model, fold):
    """Return the output of `model` on the held-out rows of `fold`, and their labels."""
    labels = [task.labels[fold.get_validation_rows(task)] for task in fold.tasks]
    return np.concatenate(replace(model, fold=fold).predict_validation_rows()), np.concatenate(
        labels
    )


def describe_edges(session):
    """Tabulate the lag feature, lag and sign of significant edges, with uniform weights."""
    is_exponential = np.array([feature.is_exponential for feature in build_lag_features(LAGS)])
    rows = []
    for series in session:
        with record_argument(two_stage, "refine_estimates", 1, graphs := []), disable_weighting():
            results = [influence(window, "gbm", threads=1) for window in series.list_windows()]
        best_tests = np.concatenate(
            [
                estimates.best_test[compute_q_values(estimates.p_value) <= SIGNIFICANCE_LEVEL]
                for estimates in graphs[::2]  # the others are direct graphs
            ]
        )
        lags = np.concatenate([result.edges()["lag"] for result in results])
        masks = is_exponential[best_tests["lag_feature"]], lags <= 4, best_tests["sign"] > 0
        modelled = np.mean([result.modelled.sum() for result in results])
        rows.append([series.name, *(f"{mask.mean():.1%}" for mask in masks), f"{modelled:.1f}"])
    header = ["Series", "Exponential kernel fits best", "Lag 4 or less", "Positive sign"]
    update_docs(PAGE, "edges", format_table([*header, "Modelled pairs per window"], rows))


def measure_false_positives(session):
    """Tabulate how often surrogate pairs get p < 0.005, relative to that nominal rate."""
    rows, level = [], 0.005
    cases = [(series, "shifted", series.draw_shifted_surrogate) for series in session]
    cases += [
        (series, "random signs", series.draw_sign_surrogate)
        for series in session
        if series.values.min() < 0
    ]
    for series, label, draw_surrogate in cases:
        with record_argument(empirical_bayes, "estimate_z_profile", 0, graphs := []):
            results = [influence(draw_surrogate(seed), "gbm") for seed in range(10)]
        statistics = graphs[::2]  # the others are direct graphs
        hypotheses, rates = statistics[0].hypotheses, []
        for index in range(len(hypotheses.lag_features)):
            responsibilities = np.outer([1000, 0], hypotheses.lag_feature_index == index)
            weights = hypotheses.compute_weights(responsibilities, 0)
            p_values = np.concatenate([graph.compute_p_values(weights) for graph in statistics])
            rates.append(np.mean(p_values < level) / level)
        p_values = np.concatenate([result.edges(None)["p_value"] for result in results])
        false_edges = sum(len(result.edges()) for result in results)
        rate = np.mean(p_values < level) / level
        rows.append([f"{series.name}, {label}", false_edges, f"{rate:.2f}", f"{max(rates):.2f}"])
    header = ["Series", "False edges in ten windows", "Relative rate"]
    update_docs(PAGE, "nulls", format_table([*header, "Relative rate, worst-case weights"], rows))


EXPERIMENTS = {
    "peers": score_all_lag_methods,
    "figure6": reproduce_figure6,
    "ablation": run_ablation,
    "models": measure_learner_gains,
    "edges": describe_edges,
    "nulls": measure_false_positives,
}

if __name__ == "__main__":
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    session = read_session(sys.argv[1])
    for experiment in sys.argv[2:] or EXPERIMENTS:
        print(f"{experiment}: {time_call(EXPERIMENTS[experiment], session)[0]:.0f} s", flush=True)
