"""Building blocks of every figure: the base layout, axes, line traces and labels."""

from collections.abc import Sequence
from html import escape
from typing import Any, Literal

from market_te.figures.theme import Theme

type Figure = dict[str, Any]
type Trace = dict[str, Any]

# The consistency and connectedness charts share these margins, so their time axes line up. The
# right margin holds the labels of the reference lines.
TIME_SERIES_MARGIN = {"l": 8, "r": 48, "t": 8, "b": 8}
# Above this many tickers, a figure no longer labels each one.
MAX_LABELLED_TICKERS = 96
_MAX_LABEL_LENGTH = 14


def escape_label(label: str) -> str:
    """Escape `label`, because Plotly interprets labels as HTML."""
    return escape(label, quote=False)


def abbreviate_names(names: Sequence[str]) -> list[str]:
    """Replace the middle of long `names` with an ellipsis, unless that creates duplicates."""
    abbreviated = [
        name if len(name) <= _MAX_LABEL_LENGTH else f"{name[:9]}…{name[-4:]}" for name in names
    ]
    return abbreviated if len(set(abbreviated)) == len(abbreviated) else list(names)


def build_axis(theme: Theme, title: str = "", **overrides: Any) -> dict[str, Any]:
    """Return a Plotly axis with `title`, in `theme`'s colors, updated with `overrides`."""
    return {
        "gridcolor": theme.grid,
        "zeroline": False,
        "automargin": True,
        "title": {"text": title, "font": {"size": 11, "color": theme.muted}, "standoff": 6},
    } | overrides


def build_figure(theme: Theme, traces: Sequence[Trace], **layout_overrides: Any) -> Figure:
    """Return a figure of `traces` with `theme`'s base layout, updated with `layout_overrides`."""
    base_layout = {
        "template": {},
        "paper_bgcolor": theme.paper,
        "plot_bgcolor": theme.paper,
        "font": {"color": theme.ink, "size": 11, "family": "system-ui, sans-serif"},
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "x": 1, "xanchor": "right"},
        "hoverlabel": {"bgcolor": theme.paper, "font": {"color": theme.ink}, "align": "left"},
        "modebar": {"remove": ["sendChartToCloud"]},
        "uirevision": "kept",  # any constant preserves the user's zoom across updates
    }
    return {"data": list(traces), "layout": base_layout | layout_overrides}


def build_line_trace(x: Any, y: Any, name: str, color: str, dash: str = "solid") -> Trace:
    """Return a line with markers through `x` and `y`, with legend `name`, `color` and `dash`."""
    return {
        "type": "scatter",
        "x": x,
        "y": y,
        "name": name,
        "mode": "lines+markers",
        "line": {"color": color, "width": 1.6 if dash == "solid" else 1, "dash": dash},
        "marker": {"size": 2.5},
    }


def build_reference_line(
    axis: Literal["x", "y"], position: object, color: str, dash: str = "solid"
) -> dict[str, Any]:
    """Return a line shape across the whole plot at `position` on `axis`, in `color` and `dash`."""
    other_axis = "y" if axis == "x" else "x"
    return {
        "type": "line",
        "line": {"color": color, "width": 1, "dash": dash},
        f"{axis}0": position,
        f"{axis}1": position,
        f"{other_axis}0": 0,
        f"{other_axis}1": 1,
        f"{other_axis}ref": "paper",
    }
