"""The commands that analyze an existing store: `export`, `validate` and `compare`."""

import re
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import polars as pl
from tqdm import tqdm

from market_te import figures
from market_te.analysis.comparison import compare
from market_te.analysis.spans import TimeSpan, has_overlap
from market_te.analysis.summaries.comparison import format_comparison, format_market_comparison
from market_te.analysis.summaries.validation import format_validation
from market_te.analysis.validation import validate_edges
from market_te.config.sections import MonitorSettings
from market_te.core.errors import InputError
from market_te.core.table_io import check_output_path, write_table
from market_te.core.time import parse_duration
from market_te.estimation.result import NO_DIRECT_GRAPH_MESSAGE
from market_te.export import ExportSelection, export_store
from market_te.store import Store, open_store

_CHART_HEIGHT_PX = 480


def handle_export(args: Namespace) -> int:
    """Run `market-te export` with the parsed `args`, and return the exit status."""
    store = _open_selected_store(args)
    selection = ExportSelection(
        signal=args.signal,
        start=args.start and store.parse_time(args.start),
        end=args.end and store.parse_time(args.end),
        as_of=args.as_of and store.parse_time(args.as_of),
        max_q=args.max_q,
        top=args.top,
        direct=args.direct,
        pooled=args.pooled,
        between=args.between and tuple(args.between),
        events=args.events,
    )
    count = export_store(store, args.out, selection)
    noun = "pooled graph" if args.pooled and not _is_html_path(args.out) else "window"
    noun = "row" if args.events else noun
    print(f"Wrote {count} {noun}{'s' if count != 1 else ''} to {args.out}.")
    return 0


def handle_validate(args: Namespace) -> int:
    """Run `market-te validate` with the parsed `args`, and return the exit status."""
    store, latency_ns = _open_selected_store(args), parse_duration(args.latency)
    if args.out and not _is_html_path(args.out):
        raise InputError(f"--out {args.out} must end in .html.")
    charts = {}
    for signal_name in store.select_signals(args.signal):
        progress = partial(
            tqdm, desc=signal_name, unit=" windows", delay=2, leave=False, disable=None
        )
        validation = validate_edges(store, signal_name, progress, args.direct, latency_ns)
        _print_section(store, signal_name, args.direct, format_validation(validation, latency_ns))
        charts[signal_name] = figures.skill(validation.skill, figures.LIGHT)
    if args.out:
        title = f"Does {'a direct' if args.direct else 'an'} edge pay?"
        _write_chart_page(store, args.out, title, charts)
    return 0


def handle_compare(args: Namespace) -> int:
    """Run `market-te compare` with the parsed `args`, and return the exit status."""
    store = _open_selected_store(args)
    spans = _parse_span(store, args.first), _parse_span(store, args.second)
    if args.out and not _is_html_path(args.out):
        check_output_path(args.out, [])
    tables, charts = [], {}
    for signal_name in store.select_signals(args.signal):
        if has_overlap(store.find_bin_span(signal_name), store.manifest.timezone, *spans):
            raise InputError(
                f"The spans --first {' '.join(args.first)} and --second {' '.join(args.second)} "
                "overlap. They must share no time."
            )
        first, second = (store.pooled(signal_name, *span) for span in spans)
        if args.direct and not hasattr(first, "direct"):
            raise InputError(NO_DIRECT_GRAPH_MESSAGE)
        graphs = (first.direct, second.direct) if args.direct else (first, second)
        table, market = compare(*graphs), format_market_comparison(compare(*graphs, "market"))
        _print_section(store, signal_name, args.direct, f"  {market}\n{format_comparison(table)}")
        tables.append(table.select(pl.lit(signal_name).alias("signal"), pl.all()))
        charts[f"{signal_name}. {market}"] = figures.comparison(table, figures.LIGHT)
    if args.out and _is_html_path(args.out):
        _write_chart_page(store, args.out, "What changed?", charts)
    elif args.out:
        write_table(tables, args.out)
    return 0


def _open_selected_store(args: Namespace) -> Store:
    return open_store(args.store or MonitorSettings().store)


def _parse_span(store: Store, bounds: Sequence[str]) -> TimeSpan:
    """Parse two `bounds`: clock times of each day, or else timestamps."""
    start, end = bounds
    if any(re.fullmatch(r"[\d:]+", bound) and ":" in bound for bound in bounds):
        return None, None, (start, end)
    return store.parse_time(start), store.parse_time(end), None


def _print_section(store: Store, signal_name: str, direct: bool, body: str) -> None:
    """Print `body` under a heading that describes the signal."""
    heading = f"{signal_name} ({store.manifest.describe_signal(signal_name)})"
    print(f"Direct edges of {heading}" if direct else heading, body, "", sep="\n")


def _is_html_path(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def _write_chart_page(
    store: Store, path: Path, title: str, charts: dict[str, figures.Figure]
) -> None:
    """Write an HTML page with `charts`, each under the heading that is its key."""
    from market_te.export.html_page import render_figure, write_html_page  # plotly loads slowly

    title += " (simulated data)" if store.manifest.simulated else ""
    sections = [
        f"<h2>{heading}</h2>{render_figure(chart, _CHART_HEIGHT_PX)}"
        for heading, chart in charts.items()
    ]
    write_html_page(path, title, [f"<h1>{title}</h1>", *sections])
