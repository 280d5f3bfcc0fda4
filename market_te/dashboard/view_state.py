"""A `ViewQuery` resolved against the store: one window, and the displayed tickers in order."""

from bisect import bisect_right
from functools import cached_property

from market_te import figures
from market_te.core.errors import InputError
from market_te.core.time import MILLISECOND, format_time
from market_te.dashboard.store_view import StoreView
from market_te.dashboard.view_query import ViewQuery
from market_te.estimation.result import Influence
from market_te.figures.grid import NO_SECTOR, Grid, SectorGrid, TickerGrid
from market_te.figures.matrix import plot_grid

_MAX_TICKERS_WITHOUT_SECTORS = 128  # with more, the matrix shows sectors by default


class ViewState:
    """The inputs of every panel for one request.

    Attributes:
        view: The store and its caches.
        query: The request's parameters.
        notes: Sentences for the user on where this state differs from `query`.
        signal_name: The displayed signal's name.
        signal: Its settings.
        end_ns: The displayed window's end, in ns since the epoch.
        influence: That window's pairwise estimates.
        theme: The figures' colors.
        direct: Whether the matrix shows the direct graph.
        order: Indices into `influence.tickers` of the displayed tickers, in display order.

    Raises:
        InputError: If the store has no signal, or the signal has no finished window.
    """

    def __init__(self, view: StoreView, query: ViewQuery) -> None:
        self.view, self.query = view, query
        self.notes: list[str] = []
        self.signal_name = view.resolve_signal_name(query.signal)
        if query.signal not in (None, self.signal_name):
            self.notes.append(f"There is no signal {query.signal}.")
        self.signal = view.manifest.signals[self.signal_name]
        self.end_ns = self._resolve_window_end()
        self.influence = view.read_influence(self.signal_name, self.end_ns)
        self.theme = figures.DARK if query.theme == "dark" else figures.LIGHT
        self.direct = query.pairs == "direct" and hasattr(self.influence, "direct")
        if query.pairs == "direct" and not self.direct:
            self.notes.append("This window has no direct edges stored, so these are all its edges.")
        self.order = self._filter_tickers(self._sort_tickers())

    @property
    def bin_ms(self) -> float:
        """The signal's bin width in milliseconds."""
        return self.signal.bin / MILLISECOND

    @property
    def displayed_tickers(self) -> list[str]:
        """The tickers that pass the filter, in display order."""
        return [self.influence.tickers[index] for index in self.order]

    @cached_property
    def earlier_end_ns(self) -> int | None:
        """The end of the last window that shares no bins with this one, if there is one."""
        return self.view.store.find_previous_window_end(self.signal_name, self.end_ns)

    @cached_property
    def earlier_influence(self) -> Influence | None:
        """The estimates of the window `earlier_end_ns`, reindexed to this window's tickers."""
        if self.earlier_end_ns is None:
            return None
        earlier = self.view.read_influence(self.signal_name, self.earlier_end_ns)
        return earlier.reindex_tickers(self.influence.tickers)

    @property
    def is_sector_level(self) -> bool:
        """Whether the matrix is aggregated by sector."""
        if not self.view.manifest.sectors:
            return False
        if self.query.level:
            return self.query.level == "sectors"
        return len(self.order) > _MAX_TICKERS_WITHOUT_SECTORS and not self.query.only

    def format_timestamp(self, time_ns: int) -> str:
        """Format `time_ns` as a date, a time and the store's time zone."""
        return format_time(time_ns, self.view.manifest.timezone)

    def format_clock_time(self, time_ns: int) -> str:
        """Format `time_ns` like `format_timestamp`, without the date."""
        return self.format_timestamp(time_ns).partition(" ")[2]

    def build_grid(self, pooled: Influence | None = None) -> Grid:
        """Return the matrix's data for this window, or for the `pooled` graph if one is given.

        A pooled graph has no earlier counterpart, so it shows TE when "change" is requested.
        """
        metric = "te" if pooled and self.query.metric == "change" else self.query.metric
        grid = TickerGrid(
            pooled.reindex_tickers(self.influence.tickers) if pooled else self.influence,
            metric,
            self.order,
            earlier=self.earlier_influence if metric == "change" else None,
            show_all_pairs=self.query.pairs == "all",
            direct=self.direct,
            bin_ms=self.bin_ms,
        )
        return SectorGrid(grid, self.view.manifest.sectors) if self.is_sector_level else grid

    def plot_matrix(self, pooled: Influence | None = None) -> figures.Figure:
        """Plot the heatmap of this window, or of the `pooled` graph if one is given."""
        outline_sectors = self.query.order == "sector" and not self.is_sector_level
        sectors = self.view.manifest.sectors if outline_sectors else None
        return plot_grid(self.build_grid(pooled), sectors, self.theme)

    def _resolve_window_end(self) -> int:
        """Return the last readable window by the requested time, or else the first after it."""
        view, query, name = self.view, self.query, self.signal_name
        requested_ns = query.end and query.end * MILLISECOND
        if not requested_ns and query.day:
            requested_ns = view.group_window_ends_by_day(name).get(query.day, [None])[-1]
            if not requested_ns:
                self.notes.append(f"There is no window on {query.day}.")
        window_ends = view.store.list_window_ends(name)
        index = bisect_right(window_ends, requested_ns or view.find_latest_window_end(name) or 0)
        for end_ns in (*reversed(window_ends[:index]), *window_ends[index:]):
            if view.store.read_finished_record(name, end_ns):
                if requested_ns and end_ns != requested_ns:
                    self.notes.append(f"{name} has no window that ends at the time that you chose.")
                return end_ns
        raise InputError("This signal has no finished window.")

    def _sort_tickers(self) -> list[int]:
        """Return all ticker indices in the requested order. This window is the default anchor."""
        store, name, tickers = self.view.store, self.signal_name, self.influence.tickers
        if self.query.order == "sector":
            return self.view.manifest.argsort_by_sector(tickers)
        anchor_ns = (self.query.anchor or 0) * MILLISECOND
        is_stored = anchor_ns in store.list_window_ends(name)
        if not (is_stored and store.read_finished_record(name, anchor_ns)):
            anchor_ns = self.end_ns
        return self.view.get_ticker_order(name, tickers, self.query.order, anchor_ns)

    def _filter_tickers(self, order: list[int]) -> list[int]:
        """Keep the tickers that `query.only` names, ignoring case, or all if it matches none."""
        sectors = self.view.manifest.sectors
        ticker_keys = [
            {ticker.casefold(), sectors.get(ticker, NO_SECTOR).casefold()}
            for ticker in self.influence.tickers
        ]
        terms = {term.casefold(): term for term in map(str.strip, self.query.only.split(","))}
        known_keys = set[str]().union(*ticker_keys)
        if unknown_terms := [term for key, term in terms.items() if key and key not in known_keys]:
            self.notes.append(f"No ticker or sector here is called {', '.join(unknown_terms)}.")
        return [index for index in order if ticker_keys[index] & terms.keys()] or order
