"""Time and memory of exporting one day and five days, for docs/performance.md."""

import tempfile
from pathlib import Path

from common import format_table, measure_cli, update_docs
from large_stores import build_month_store

START_DATES = ("2024-01-02", "2023-12-29")
SIGNIFICANT_ONLY = ("--max-q", 0.05)
EXPORT_FLAGS = {"parquet": (), "csv": SIGNIFICANT_ONLY, "csv.gz": SIGNIFICANT_ONLY}
EXPORT_FLAGS |= dict.fromkeys(("npz", "graphml", "json", "html"), ())

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        store_path, rows = build_month_store(Path(temporary), written_day_count=5), []
        for suffix, flags in EXPORT_FLAGS.items():
            output_path = Path(temporary, f"export.{suffix}")
            args = ("export", "--store", store_path, "--out", output_path, *flags)
            runs = [measure_cli(*args, "--start", date) for date in START_DATES]
            label = " ".join(map(str, (f".{suffix}", *flags)))
            cells = [f"{seconds:.1f} s, {peak_mb:.0f} MB" for seconds, peak_mb in runs]
            rows.append([f"`{label}`", *cells])
    update_docs("performance.md", "exports", format_table(["Export", "One day", "Five days"], rows))
