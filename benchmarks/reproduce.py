"""The paper's experiments and an ablation, on simulated data, for docs/experiments.md.

python benchmarks/reproduce.py [figure4] [figure5] [ablation]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from ablation import run_ablation
from common import DOCS_DIRECTORY, format_table, time_call, update_docs
from synthetic import AREAS, simulate_binary_channel, simulate_distributed_lag, simulate_hierarchy

from market_te import influence
from market_te.config.choices import ESTIMATORS

PAGE = "experiments.md"
LAG_COUNTS = (5, 10, 20, 120)
PAPER_VARIANTS = (
    ("gbm", "lsh-rc"),
    ("gbm", "gn-rc"),
    ("gbm", "none"),
    ("tcn", "lsh-a"),
    ("nbeats", "lsh-a"),
)
METHODS = {name: {"estimator": name} for name in ESTIMATORS} | {
    f"{estimator}, {regularizer}, paper recipe": {
        "estimator": estimator,
        "regularizer": regularizer,
        "recipe": "paper",
    }
    for estimator, regularizer in PAPER_VARIANTS
}


def save_figure(figure, name):
    """Write `figure` to docs/images/`name`.png."""
    figure.savefig(DOCS_DIRECTORY / "images" / f"{name}.png", dpi=80)


def reproduce_figure4():
    """Plot each method's estimate against the true TE, and tabulate its mean absolute error."""
    generators = {"one lag": simulate_binary_channel, "all lags": simulate_distributed_lag}
    figure, axes = plt.subplots(
        2, 4, figsize=(16, 8), sharex=True, sharey=True, layout="constrained"
    )
    errors = {name: [] for name in METHODS}
    cases = [(scenario, lags) for scenario in generators for lags in LAG_COUNTS]
    for (scenario, lags), axis in zip(cases, axes.ravel(), strict=True):
        rng = np.random.default_rng(lags)
        pairs = [generators[scenario](rng, strength, lags) for strength in (0, 0.4, 0.6, 0.8, 1)]
        true_te = np.array([pair[2] for pair in pairs])
        for index, (name, options) in enumerate(METHODS.items()):
            estimates = [
                influence(np.c_[source, target], lags=lags, **options).te[0, 1]
                for source, target, _ in pairs
            ]
            errors[name].append(f"{np.abs(estimates - true_te).mean():.3f}")
            style = "s--" if "recipe" in options else "o-" if index < 3 else "^:"
            axis.plot(true_te, estimates, style, label=name, color=plt.cm.tab10(index % 10), ms=5)
        axis.axline((0, 0), slope=1, color="black", lw=0.7)
        axis.set(title=f"{scenario} of {lags}", ylim=(-0.03, 0.9))
    figure.supxlabel("true TE, nats (simulated)")
    figure.supylabel("estimate")
    figure.legend(*axis.get_legend_handles_labels(), loc="outside right center")
    save_figure(figure, "figure4")
    header = ["Method", *(f"{scenario.split()[0]} of {lags}" for scenario, lags in cases)]
    rows = [[name, *cells] for name, cells in errors.items()]
    update_docs(PAGE, "figure4", format_table(header, rows))


def reproduce_figure5():
    """Plot each estimator's TE matrix for a simulated hierarchy of five areas."""
    trials, rows = simulate_hierarchy(np.random.default_rng(0)), []
    figure, axes = plt.subplots(2, 4, figsize=(14, 7), layout="constrained")
    upward = np.triu(np.ones((5, 5), bool), 1)
    for name, axis in zip(ESTIMATORS, axes.ravel(), strict=True):
        te = influence(trials, name, lags=40).te
        figure.colorbar(axis.imshow(te, vmin=0), shrink=0.7)
        axis.set_xticks(range(5), AREAS)
        axis.set_yticks(range(5), AREAS)
        axis.set(title=name)
        upward_te, downward_te = te[upward], te.T[upward]
        correct = f"{np.sum(upward_te > downward_te)} of 10"
        rows.append([name, f"{upward_te.sum():.3f}", f"{downward_te.sum():.3f}", correct])
    figure.supxlabel("target (simulated areas, low to high)")
    figure.supylabel("source")
    save_figure(figure, "figure5")
    header = ["Method", "Upward TE, nats", "Downward TE", "Pairs with the right direction"]
    update_docs(PAGE, "figure5", format_table(header, rows))


EXPERIMENTS = {"figure4": reproduce_figure4, "figure5": reproduce_figure5, "ablation": run_ablation}

if __name__ == "__main__":
    for experiment in sys.argv[1:] or EXPERIMENTS:
        print(f"{experiment}: {time_call(EXPERIMENTS[experiment])[0]:.0f} s", flush=True)
