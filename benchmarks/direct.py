"""Direct edges, standard errors and lead tests, for docs/experiments.md.

python benchmarks/direct.py recorded PATH        the direct graph of a session's quotes
python benchmarks/direct.py errors PATH          split-half standard errors and lead tests
python benchmarks/direct.py pcmci PATH PYTHON    PYTHON is an interpreter that has Tigramite
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from common import format_table, update_docs
from peer_methods import LAGS
from recorded_session import compute_forecast_gain, read_session
from synthetic import simulate_network

from market_te import influence
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL, compute_q_values

PAGE = "experiments.md"
BLOCK_BINS = 300  # longer than the lags and than most bursts
NETWORK_LAGS, NETWORK_MAX_Q = 5, 0.01
PCMCI_SCRIPT = """
import sys, time, numpy
from tigramite.data_processing import DataFrame
from tigramite.independence_tests.parcorr import ParCorr
from tigramite.pcmci import PCMCI
lags, frame, start = int(sys.argv[2]), DataFrame(numpy.load(sys.argv[1])), time.process_time()
result = PCMCI(frame, ParCorr()).run_pcmci(tau_min=1, tau_max=lags, pc_alpha=0.05)
p_value = (lags * result["p_matrix"][..., 1:].min(axis=-1)).clip(max=1)
numpy.savez(sys.argv[3], p_value=p_value, seconds=time.process_time() - start)
"""


def measure_direct_graph(path):
    """Count the direct edges of the session at `path`, and score their forecasts."""
    sector_table, rows = pl.read_csv(Path(path) / "sectors.csv")[["ticker", "sector"]], []
    for series in read_session(path)[:2]:
        sectors = pl.Series(series.tickers).replace_strict(*sector_table).to_numpy()
        same_sector, windows = np.equal.outer(sectors, sectors), series.list_windows()
        results = [influence(window, "gbm") for window in windows]
        direct_edges = np.array([result.direct.q_value <= SIGNIFICANCE_LEVEL for result in results])
        daily_edges = influence(series.values, "gbm").direct.q_value <= SIGNIFICANCE_LEVEL
        via = np.concatenate([result.edges()["via"] for result in results])
        direct_te = [result.direct.te for result in results]
        rankings = (
            [result.te for result in results],
            direct_te,
            np.where(direct_edges, direct_te, np.nan),
        )
        gains = [
            np.mean(list(map(compute_forecast_gain, scores, windows, windows[1:], strict=False)))
            for scores in rankings
        ]
        rows.append(
            [
                series.name,
                f"{np.mean([result.significant for result in results]):,.0f}",
                f"{np.mean(via == 'market'):.0%}",
                f"{np.sum(direct_edges) / len(windows):.1f}",
                f"{np.sum(direct_edges & same_sector)} of {np.sum(direct_edges)}",
                f"{np.sum(daily_edges & same_sector)} of {np.sum(daily_edges)}",
                *(f"{gain:.2%}" for gain in gains),
            ]
        )
    header = ["Series", "Edges per window", "Via the market", "Direct edges per window"]
    header += ["Within a sector", "Within a sector, whole day as one window"]
    header += ["Forecast by pairwise TE", "Forecast by direct TE", "Forecast by direct edges only"]
    update_docs(PAGE, "direct", format_table(header, rows))


def measure_standard_errors(path):
    """Compare estimates from the odd and the even blocks of the session at `path`."""
    rows = []
    for series in read_session(path)[:2]:
        z_all, z_strongest, lead_counts, reversal_counts = [], [], [], []
        span_bins = 2 * series.window_bins // BLOCK_BINS * (BLOCK_BINS + LAGS)
        for start in range(0, len(series.values) - span_bins + 1, span_bins // 2):
            span = series.values[start : start + span_bins]
            blocks = np.split(span, span_bins // (BLOCK_BINS + LAGS))
            even, odd = influence(blocks[::2], "gbm"), influence(blocks[1::2], "gbm")
            total_te = even.te + odd.te
            z = (even.te - odd.te) / np.hypot(even.standard_error, odd.standard_error)
            z_all.append(z[np.isfinite(total_te)])
            z_strongest.append(z[total_te > np.nanquantile(total_te, 0.9)])
            for first, second in ((even, odd), (odd, even)):
                leads = first.lead_q_value <= SIGNIFICANCE_LEVEL
                lead_counts.append(leads.sum())
                reversal_counts.append(np.sum(leads & (second.te < second.te.T)))
        cells = []
        for z in map(np.concatenate, (z_all, z_strongest)):
            cells += [f"{np.mean(np.abs(z) < 2):.1%}", f"{z.std():.2f}"]
        cells += [f"{np.mean(lead_counts):.0f}", f"{sum(reversal_counts) / sum(lead_counts):.1%}"]
        rows.append([series.name, *cells])
    header = ["Series", "Coverage", "Standard deviation of z"]
    header += ["Coverage, strongest tenth", "Standard deviation of z, strongest tenth"]
    header += ["Leads per half", "Reversed in the other half"]
    update_docs(PAGE, "errors", format_table(header, rows))


def compare_with_pcmci(path, python):
    """Score direct edges against PCMCI, which runs in the interpreter `python`."""
    rng, mids = np.random.default_rng(5), read_session(path)[0]
    no_edges = np.zeros((mids.values.shape[1],) * 2, bool)
    cases = {
        "Linear network": simulate_network(rng, chaotic=False),
        "Chaotic network": simulate_network(rng, chaotic=True),
        "Recorded mids with random signs": (mids.draw_sign_surrogate(0), no_edges),
    }
    methods = {f"**market_te, `{name}`**": partial(_run_market_te, name) for name in ("gbm", "tcn")}
    methods["PCMCI"] = partial(_run_pcmci, python)
    rows = []
    for case, (values, true_edges) in cases.items():
        for name, method in methods.items():
            p_value, seconds = method(values)
            np.fill_diagonal(p_value, np.nan)
            significant = compute_q_values(p_value) <= NETWORK_MAX_Q
            true_positives = np.sum(significant & true_edges)
            precision_and_recall = (
                f"{true_positives / np.sum(mask):.1%}" if true_edges.any() else ""
                for mask in (significant, true_edges)
            )
            false_positives = significant.sum() - true_positives
            rows.append([case, name, *precision_and_recall, false_positives, f"{seconds:,.1f}"])
    header = ["Data", "Method", "Precision", "Recall", "False edges", "CPU seconds"]
    update_docs(PAGE, "pcmci", format_table(header, rows))


def _run_market_te(estimator, values):
    """Return the direct graph's p-values, and the CPU seconds."""
    influence(values[:, :2], estimator, NETWORK_LAGS)  # warm-up: the imports
    start = time.process_time()
    p_value = influence(values, estimator, NETWORK_LAGS, threads=1).direct.p_value
    return p_value, time.process_time() - start


def _run_pcmci(python, values):
    """Return PCMCI's p-values, and the CPU seconds."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = f"{directory}/input.npy", f"{directory}/output.npz"
        np.save(input_path, values)
        command = [python, "-c", PCMCI_SCRIPT, input_path, str(NETWORK_LAGS), output_path]
        subprocess.run(command, check=True)
        with np.load(output_path) as result:
            return result["p_value"], float(result["seconds"])


EXPERIMENTS = {
    "recorded": measure_direct_graph,
    "errors": measure_standard_errors,
    "pcmci": compare_with_pcmci,
}

if __name__ == "__main__":
    if len(sys.argv) < 3:
        raise SystemExit(__doc__)
    EXPERIMENTS[sys.argv[1]](*sys.argv[2:])
