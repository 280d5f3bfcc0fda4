"""The data behind a heatmap, by ticker or by sector: values, significance and hover text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from market_te.analysis.comparison import PairDifferences, compute_differences
from market_te.analysis.flows import select_leading_te
from market_te.core.array_types import BoolArray, FloatArray
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL
from market_te.estimation.result import Influence
from market_te.figures.descriptions import describe_pair, format_q_value

METRICS = {
    "te": "TE, nats",
    "normalized": "Normalized TE",
    "net": "Net flow, nats",
    "change": "Change of TE, nats",
}
NO_SECTOR = "(no sector)"


class GridCells(NamedTuple):
    """A metric's values and their significance, each of shape (source, target) in display order."""

    values: FloatArray
    is_significant: BoolArray


@dataclass(frozen=True)
class TickerGrid:
    """One metric for every pair of the displayed tickers.

    Attributes:
        influence: The pairwise estimates.
        metric: A key of `METRICS`.
        order: Indices into `influence.tickers`, in display order. It may omit tickers.
        earlier: The estimates that the metric "change" is measured from, with the same tickers.
        show_all_pairs: Whether to display values that are not significant.
        direct: Whether to use the direct graph instead of the pairwise one.
        bin_ms: The bin width in milliseconds, to describe lags as durations.
    """

    influence: Influence
    metric: str
    order: Sequence[int]
    earlier: Influence | None = None
    show_all_pairs: bool = False
    direct: bool = False
    bin_ms: float | None = None

    @property
    def names(self) -> list[str]:
        """The tickers, in display order."""
        return [self.influence.tickers[index] for index in self.order]

    @cached_property
    def cells(self) -> GridCells:
        """The metric's values. Net flow is significant where either direction leads."""
        graph = self._select_graph(self.influence)
        if self.metric == "net":
            values, is_leading = np.subtract(graph.te, graph.te.T), select_leading_te(graph) > 0
            is_significant = (is_leading | is_leading.T) & (values != 0)
        elif self.metric == "change":
            values = self._differences.difference
            is_significant = self._differences.q_value <= SIGNIFICANCE_LEVEL
        else:
            values = getattr(graph, self.metric)
            is_significant = graph.q_value <= SIGNIFICANCE_LEVEL
        displayed = np.ix_(self.order, self.order)
        return GridCells(values[displayed], is_significant[displayed])

    @property
    def visible_values(self) -> FloatArray:
        """The values, with NaN in each cell that is not colored."""
        return _mask_hidden_cells(self.cells, self.show_all_pairs)

    def describe_cell(self, row: int, column: int) -> list[str]:
        """Return the hover sentences of the cell at display position (`row`, `column`)."""
        source, target = cell = self.order[row], self.order[column]
        value = self.cells.values.item(row, column)
        if self.metric == "net" and value < 0:  # the leading edge has the opposite direction
            source, target = target, source
        sentences = describe_pair(self.influence, source, target, self.bin_ms, self.direct)
        if self.metric == "te" or np.isnan(value):
            return sentences
        heading = f"{METRICS[self.metric]}: {value:+.4f}"
        if self.metric == "change" and not np.isnan(q_value := self._differences.q_value[cell]):
            standard_error = self._differences.standard_error[cell]
            heading += f" ± {standard_error:.4f}, {format_q_value(q_value)}. Now:"
        return [heading, *sentences]

    def _select_graph(self, influence: Influence) -> Influence:
        return influence.direct if self.direct else influence

    @cached_property
    def _differences(self) -> PairDifferences:
        """The changes since `earlier`, or NaN if it is missing or lacks the displayed graph."""
        if self.earlier is None or (self.direct and not hasattr(self.earlier, "direct")):
            return PairDifferences(*np.full((4, *self.influence.te.shape), np.nan))
        earlier, current = self._select_graph(self.earlier), self._select_graph(self.influence)
        return compute_differences(earlier, current)


class SectorGrid:
    """A `TickerGrid` aggregated by sector, with the same interface.

    A cell is the mean over the estimated pairs of two sectors. Pairs that `grid` does not color
    count as 0, and a cell is significant if any of its pairs is.

    Args:
        grid: The values by ticker.
        sectors: The sector of each ticker. Tickers without one are grouped as `NO_SECTOR`.
    """

    def __init__(self, grid: TickerGrid, sectors: Mapping[str, str]) -> None:
        ticker_sectors = [sectors.get(ticker, NO_SECTOR) for ticker in grid.names]
        self.names = list(dict.fromkeys(ticker_sectors))
        self.metric, self.show_all_pairs = grid.metric, grid.show_all_pairs
        membership = (np.c_[self.names] == ticker_sectors).astype(float)

        def sum_by_sector(matrix: FloatArray | BoolArray) -> FloatArray:
            return membership @ matrix @ membership.T

        self._pair_counts = sum_by_sector(np.isfinite(grid.cells.values))
        self._significant_counts = sum_by_sector(grid.cells.is_significant)
        totals = sum_by_sector(np.nan_to_num(grid.visible_values))
        divisors = np.where(self._pair_counts > 0, self._pair_counts, np.nan)
        self.cells = GridCells(totals / divisors, self._significant_counts > 0)
        self.visible_values = _mask_hidden_cells(self.cells, self.show_all_pairs)

    def describe_cell(self, row: int, column: int) -> list[str]:
        """Return the hover sentences of the cell at display position (`row`, `column`)."""
        if not (pair_count := self._pair_counts[row, column]):
            return ["No pair has an estimate."]
        significant_count = self._significant_counts[row, column]
        mean = self.cells.values[row, column]
        return [
            f"{significant_count:,.0f} of {pair_count:,.0f} pairs are significant.",
            f"{METRICS[self.metric]}: {mean:.4f} for the mean pair.",
        ]


type Grid = TickerGrid | SectorGrid


def _mask_hidden_cells(cells: GridCells, show_all_pairs: bool) -> FloatArray:
    return np.where(cells.is_significant | show_all_pairs, cells.values, np.nan)
