"""The page's static elements. The modules and the stylesheet in `assets/` fill and style them."""

from typing import Any

from dash import html

# The button label of each value of each query parameter. A parameter's first value is its default.
CONTROLS = {
    "metric": {"te": "TE", "normalized": "Normalized", "net": "Net flow", "change": "Change"},
    "pairs": {"significant": "Significant", "direct": "Direct", "all": "All pairs"},
    "order": {"sector": "By sector", "cluster": "Cluster", "net": "Net influence"},
    "level": {"tickers": "Tickers", "sectors": "Sectors"},
    "panel": {
        "network": "Network",
        "day": "Day so far",
        "pair": "Pair",
        "ticker": "Ticker",
        "gaps": "By gap",
    },
    "arrows": {"direct": "Direct", "all": "All"},
    "table": {"flows": "Flows", "quality": "Data quality"},
}


def build_page() -> html.Div:
    """Return the Dash layout of the whole page."""
    header = [
        html.H1("market_te"),
        *(html.Span(id=name, className="badge") for name in ("data-origin", "mode")),
        _build_button_group("signal"),
        *(html.Span(id=name) for name in ("signal-description", "status", "age", "countdown")),
        html.Button("Theme", id="theme"),
    ]
    controls = [
        *map(_build_button_group, ("metric", "pairs", "order", "level")),
        html.Span(id="search-inputs"),
        html.A("Download", id="download"),
    ]
    window_panel = [html.H2(id="caption"), html.P(id="notes"), _build_graph_container("matrix")]
    detail_panel = [
        html.Div(list(map(_build_button_group, ("panel", "arrows"))), className="toolbar"),
        html.P(id="detail-title"),
        _build_graph_container("detail"),
    ]
    charts_panel = [
        html.H2("Consistency", title="With the last window that shares no bins"),
        _build_graph_container("history"),
        html.H2("Connectedness", title="The significant TE that a ticker receives, on average"),
        _build_graph_container("connectedness"),
    ]
    timeline = [
        html.Select(id="day", title="Day"),
        html.Button("Pause", id="play"),
        html.Div(
            [html.Div(id=name) for name in ("outages", "events", "tick-labels")], id="slider-track"
        ),
        html.Button("Latest", id="follow"),
    ]
    panels = [
        html.Div(id="tiles"),
        html.Div(controls, id="controls", className="toolbar"),
        html.Section(window_panel, id="window-panel"),
        html.Section(detail_panel, id="detail-panel"),
        html.Section([_build_button_group("table"), html.Div(id="ranking")], id="table-panel"),
        html.Section(charts_panel, id="charts-panel"),
        html.Div(timeline, id="timeline", className="toolbar"),
    ]
    notices = [html.Div(id="connection-error"), html.Div(id="alerts"), html.Div(id="notice")]
    return html.Div([html.Header(header), *notices, html.Main(panels, id="panels")], id="page")


def _build_button_group(parameter: str) -> html.Div:
    """Return one button per value of `parameter`. The browser adds those of "signal"."""
    buttons: Any = [
        html.Button(label, name=parameter, value=value)
        for value, label in CONTROLS.get(parameter, {}).items()
    ]
    return html.Div(buttons, id=parameter, className="button-group", role="group")


def _build_graph_container(element_id: str) -> html.Div:
    return html.Div(id=element_id, className="graph")
