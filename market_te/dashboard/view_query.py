"""The query parameters of the page's URL and of its panel requests."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class ViewQuery(BaseModel):
    """What the browser requests. The field names are the URL's query parameters.

    Attributes:
        signal: The signal's name. None selects the store's first.
        end: Selects the last window that ends by this time, in ms since the epoch.
        day: Without `end`, selects this day's last window. Without either, the latest is shown.
        metric: The matrix's values.
        pairs: Which cells of the matrix are colored.
        order: How the tickers are sorted.
        anchor: The end, in ms, of the window that defines the "cluster" and "net" orders.
        level: The matrix's rows and columns. None selects by the number of tickers.
        only: Comma-separated sectors and tickers to show. Empty shows all.
        panel: The detail panel.
        arrows: Which edges the "network" panel draws.
        table: The ticker table's columns.
        source: The source ticker of the "pair" panel.
        target: The target ticker of the "pair" panel.
        ticker: The ticker of the "ticker" panel.
        theme: The color theme.
    """

    model_config = ConfigDict(frozen=True)

    signal: str | None = None
    end: int | None = None
    day: str | None = None
    metric: Literal["te", "normalized", "net", "change"] = "te"
    pairs: Literal["significant", "direct", "all"] = "significant"
    order: Literal["sector", "cluster", "net"] = "sector"
    anchor: int | None = None
    level: Literal["tickers", "sectors"] | None = None
    only: str = ""
    panel: Literal["network", "day", "pair", "ticker", "gaps"] = "network"
    arrows: Literal["direct", "all"] = "direct"
    table: Literal["flows", "quality"] = "flows"
    source: str | None = None
    target: str | None = None
    ticker: str | None = None
    theme: Literal["dark", "light"] = "dark"
