"""Self-contained HTML pages with embedded Plotly figures, which need no network."""

from html import escape
from pathlib import Path

import plotly.io
from plotly.offline import get_plotlyjs

from market_te.core.atomic_io import write_atomically
from market_te.figures import Figure

_STYLESHEET = (
    "body{font:14px system-ui,sans-serif;max-width:1000px;margin:2em auto;color:#1c2430}"
    "#events pre{white-space:pre-wrap;text-indent:27ch hanging each-line}"
)


def write_html_page(path: Path, title: str, fragments: list[str]) -> None:
    """Write a page to `path` atomically. `title` and the body's `fragments` are HTML."""
    head = f'<meta charset="utf-8"><title>{title}</title><style>{_STYLESHEET}</style>'
    head += f"<script>{get_plotlyjs()}</script>"
    page = f"<!DOCTYPE html><html><head>{head}</head><body>{''.join(fragments)}</body></html>"
    with write_atomically(path) as file:
        file.write(page.encode())


def render_figure(figure: Figure, height_px: int) -> str:
    """Return an HTML fragment that draws `figure` with a height of `height_px` pixels."""
    return plotly.io.to_html(
        figure,
        {"showSendToCloud": False, "displaylogo": False},
        include_plotlyjs=False,
        full_html=False,
        default_height=height_px,
        validate=False,
    )


def render_preformatted(text: str) -> str:
    """Return plain `text` as an escaped `<pre>` element."""
    return f"<pre>{escape(text)}</pre>"
