"""The neural estimators on a CUDA device and on the same machine's CPU.

python benchmarks/gpu.py FILE    FILE is a .npy of one recorded window of mids, (bin, ticker)
"""

import sys

import numpy as np
import torch
from common import describe_hardware, format_table, simulate_window, time_call

from market_te import influence


def compare_devices(label, values, estimator, **options):
    """Return a table row: seconds of the second (and first) call per device, and the TE gap."""
    cells, te_by_device = [], []
    for device in ("cpu", "cuda"):
        settings = {"device": device, "threads": 2, **options}
        cold_seconds, _ = time_call(influence, values, estimator, **settings)
        seconds, result = time_call(influence, values, estimator, **settings)
        cells.append(f"{seconds:.2f} ({cold_seconds:.1f})")
        te_by_device.append(result.te)
    max_difference = np.nanmax(np.abs(te_by_device[0] - te_by_device[1]))
    return [label, f"`{estimator}`", *cells, f"{max_difference:.4f}"]


if __name__ == "__main__":
    if len(sys.argv) != 2 or not torch.cuda.is_available():
        raise SystemExit(f"{__doc__}\nIt needs a CUDA device.")
    recorded = np.load(sys.argv[1])
    pair = recorded[:, :2]
    rows = [
        compare_devices("Recorded, 64 stocks", recorded, "tcn"),
        compare_devices("Recorded, 64 stocks", recorded, "nbeats"),
        compare_devices("Simulated, 64 tickers", simulate_window("mid", 64, 15)[0], "tcn"),
        compare_devices("Simulated, 256 tickers", simulate_window("mid", 256, 15)[0], "tcn"),
        compare_devices('Recorded, one pair, `recipe="paper"`', pair, "tcn", recipe="paper"),
        compare_devices("Recorded, one pair", pair, "itene"),
    ]
    print(format_table(["Window", "Model", "CPU", "GPU", "Largest difference in TE"], rows))
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}. {describe_hardware()}")
