"""The contribution of each pipeline stage, on simulated data. `reproduce.py` runs this."""

from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import numpy as np
from common import compute_average_precision, format_table, simulate_window, time_call, update_docs
from synthetic import COUPLINGS, simulate_coupled_pair

from market_te import influence
from market_te.estimation.learners import cross_fitting
from market_te.estimation.pipeline import stages
from market_te.estimation.screening import hypotheses

SEEDS = (0, 1, 2)
REGULARIZERS = {"gbm": ("lsh-rc", "gn-rc", "none"), "tcn": ("lsh-a", "gn-a", "none")}
# A patch does not reach worker processes, so a call under one must pass threads=1.
disable_learners = partial(patch.object, cross_fitting, "_cross_fit_group", lambda *args: {})
disable_weighting = partial(patch.object, hypotheses, "_MIN_DEFAULT_FRACTION", 1)
disable_structure = partial(patch.object, stages, "MAX_SMALL_UNIVERSE_SIZE", np.inf)


def measure_variant(markets, pairs, **options):
    """Return the table cells of `influence(..., **options)` on `markets` and `pairs`."""
    precisions, mean_te, durations = [], [], []
    for values, true_edges in markets:
        seconds, result = time_call(influence, values, **options)
        durations.append(seconds)
        precisions.append(compute_average_precision(result.te, true_edges, result.p_value))
        mean_te.append(result.te[true_edges].mean())
    errors = [
        abs(influence(np.c_[source, target], **options).te[0, 1] - true_te)
        for source, target, true_te in pairs
    ]
    return [
        f"{np.mean(precisions):.3f}",
        f"{np.mean(mean_te):.4f}",
        f"{np.mean(errors):.4f}",
        f"{np.mean(durations):.1f}",
    ]


def run_ablation():
    """Write the tables of variants and of recipes."""
    rngs = [np.random.default_rng(seed) for seed in SEEDS]
    pairs = [simulate_coupled_pair(rng, coupling) for rng in rngs for coupling in COUPLINGS]
    variant_rows, recipe_rows = [], []
    for signal_name, estimator in (("orders", "gbm"), ("mid", "tcn")):
        markets = [simulate_window(signal_name, 64, seed) for seed in SEEDS]
        influence(markets[0][0][:, :2], estimator)  # warm-up: the imports
        variants = {
            "default": ({}, nullcontext),
            "learned hash functions": ({"hashing": "learned"}, nullcontext),
            "Gaussian noise for LSH": ({"regularizer": REGULARIZERS[estimator][1]}, nullcontext),
            "no regularizer": ({"regularizer": "none"}, nullcontext),
            "linear terms only": ({}, disable_learners),
            "no hypothesis weighting": ({}, disable_weighting),
        }
        for label, (options, apply_patch) in variants.items():
            with apply_patch():
                cells = measure_variant(markets, pairs, estimator=estimator, threads=1, **options)
            variant_rows.append([estimator, label, *cells])
        small_markets = [simulate_window(signal_name, 6)]
        for recipe in ("scan", "paper"):
            cells = measure_variant(small_markets, pairs[:4], estimator=estimator, recipe=recipe)
            recipe_rows.append([estimator, recipe, *cells])
    columns = ["Average precision", "Mean TE of direct edges", "Error on pairs", "Seconds"]
    page = "experiments.md"
    update_docs(page, "ablation", format_table(["Model", "Variant", *columns], variant_rows))
    update_docs(page, "recipes", format_table(["Model", "Recipe", *columns], recipe_rows))
