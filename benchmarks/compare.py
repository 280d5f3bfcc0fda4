"""Time, memory and accuracy against other tools, on simulated data, for docs/performance.md."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import synthetic
from common import (
    compute_average_precision,
    format_table,
    measure_process,
    simulate_window,
    update_docs,
)
from peer_methods import LAGS, METHODS

from market_te.core.cpu import count_available_cores
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL, compute_q_values

SEED = 11
# The slow methods estimate only this many targets, and their time is extrapolated.
SAMPLED_TARGET_COUNT = 2
SLOW_METHODS = ("statsmodels", "The paper")
# These use one core. Their time is divided by the core count, as if they scaled perfectly.
SERIAL_METHODS = ("PyInform", "statsmodels")


def simulate_known_pairs(signal_name):
    """Return four pairs with known TE, of the data type of `signal_name`."""
    rng = np.random.default_rng(SEED)
    if signal_name == "orders":
        return [
            synthetic.simulate_binary_channel(rng, 0.6, LAGS),
            *(synthetic.simulate_poisson_pair(rng, ratio) for ratio in (0.1, 0.5, 1)),
        ]
    return [synthetic.simulate_coupled_pair(rng, coupling) for coupling in synthetic.COUPLINGS]


def format_precision(result, true_edges, target_count):
    """Return the average precision of `result` on the first `target_count` targets, as text."""
    matrices = (result["te"], true_edges, result["p_value"])
    return f"{compute_average_precision(*(matrix[:, :target_count] for matrix in matrices)):.2f}"


def measure_method(method, true_edges, true_te, directory):
    """Run `method` on the input in `directory`. Return its label, seconds and other cells."""
    ticker_count, is_serial = len(true_edges), method.startswith(SERIAL_METHODS)
    is_sampled = method.startswith(SLOW_METHODS)
    target_count = SAMPLED_TARGET_COUNT if is_sampled else ticker_count
    script, output_path = Path(__file__).with_name("peer_methods.py"), directory / "output.npz"
    _, peak_mb = measure_process(
        [sys.executable, script, method, target_count, directory / "input.npz", output_path],
        env=os.environ | ({"OPENBLAS_NUM_THREADS": "1"} if is_serial else {}),
    )
    result = dict(np.load(output_path))
    core_count = count_available_cores() if is_serial else 1
    significant = compute_q_values(result["p_value"].clip(max=1)) <= SIGNIFICANCE_LEVEL
    recall = significant[:, :target_count][true_edges[:, :target_count]].mean()
    indirect_fraction = (significant & ~true_edges).sum() / max(significant.sum(), 1)
    has_test = np.isfinite(result["p_value"]).any()
    return (
        method + " †" * is_sampled,
        result["seconds"] * ticker_count / target_count / core_count,
        f"{peak_mb:.0f}",
        "" if is_sampled else format_precision(result, true_edges, ticker_count),
        format_precision(result, true_edges, SAMPLED_TARGET_COUNT),
        *(f"{fraction:.0%}" if has_test else "no test" for fraction in (recall, indirect_fraction)),
        f"{np.abs(result['pair_te'] - true_te).mean():.3f}",
    )


def compare_methods(signal_name, directory):
    """Return the table rows of every method on one simulated window of `signal_name`."""
    values, true_edges = simulate_window(signal_name, seed=SEED)
    pairs = simulate_known_pairs(signal_name)
    pair_values = [np.c_[source, target].astype(float) for source, target, _ in pairs]
    np.savez(directory / "input.npz", window=values, pairs=pair_values)
    excluded = "The paper's " + ("TCN" if signal_name == "orders" else "GBM")
    results = [
        measure_method(method, true_edges, [true_te for *_, true_te in pairs], directory)
        for method in METHODS
        if not method.startswith(excluded)
    ]
    pyinform_seconds = next(row[1] for row in results if row[0] == "PyInform's scan")
    return [
        [
            f"`{signal_name}`",
            label,
            f"{seconds:,.{int(seconds < 100) + int(seconds < 1)}f}",
            np.format_float_positional(pyinform_seconds / seconds, 2, fractional=False, trim="-"),
            *cells,
        ]
        for label, seconds, *cells in results
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        rows = [row for name in ("orders", "mid") for row in compare_methods(name, Path(temporary))]
    header = ["Signal", "Method", "Seconds", "Speed", "Peak MB", "Average precision"]
    header += [f"Average precision, {SAMPLED_TARGET_COUNT} targets", "Recall of direct edges"]
    header += ["Significant pairs that are not direct", "Error in nats"]
    update_docs("performance.md", "compare", format_table(header, rows))
