"""The public results: the matrices of one window, and the values of one pair."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from market_te.config.choices import LEARNER_NAMES
from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.core.errors import InputError, suggest_choice
from market_te.core.formatting import format_name_list, select_te_format
from market_te.estimation.fields import DIRECT_FIELDS, DIRECT_PREFIX, PAIR_FIELDS, PairFields
from market_te.estimation.multiple_testing import SIGNIFICANCE_LEVEL

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    import plotly.graph_objects as go
    import polars as pl

NO_DIRECT_GRAPH_MESSAGE = (
    f"Direct edges, standard errors and leads come from {format_name_list(LEARNER_NAMES, 'and')}. "
    'The baselines, recipe="paper" and windows stored before version 0.4 have none.'
)
type NameArray = NDArray[np.object_]
type MatrixIndex = slice | tuple[IntArray, ...]


class NotEstimatedError(InputError, AttributeError):
    """A result lacks the requested part. It is an `AttributeError`, so `hasattr` can test that."""


@dataclass(frozen=True, eq=False, repr=False)
class _TickerAxis:
    """As the last base class, this makes `tickers` the first field of `Influence`."""

    tickers: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Influence(PairFields[FloatArray, IntArray, BoolArray, NameArray], _TickerAxis):
    """Transfer entropy for every ordered pair of tickers.

    Each field of `PairFields` (`te`, `q_value`, `lag`, ...) is a matrix [source, target].

    Attributes:
        tickers: The labels of the rows and the columns.
        reasons: Why each excluded ticker was left out. Its pairs are NaN, with lag 0. So is the
            diagonal, unless the sources are another measure.
        rows: The number of bins that were predicted. For a span that was pooled in blocks, the
            largest number in one block.
    """

    reasons: Mapping[str, str] = field(default_factory=dict)
    rows: int = 0
    _direct: Influence | None = None
    _is_direct: bool = False

    @classmethod
    def from_cells(
        cls,
        tickers: Sequence[str],
        cells: MatrixIndex,
        values: Mapping[str, Any],
        reasons: Mapping[str, str],
        direct: Influence | None = None,
    ) -> Influence:
        """Build a result from the values of some cells. All other cells are missing.

        Args:
            tickers: The labels of the rows and the columns.
            cells: A numpy index into a [source, target] matrix.
            values: By field name, what to assign at `cells`.
            reasons: By ticker, why it was left out.
            direct: The direct graph over the same tickers, if it was estimated.
        """
        shape = (len(tickers), len(tickers))
        matrices: dict[str, Any] = {
            name: np.full(shape, pair_field.missing_value)
            for name, pair_field in PAIR_FIELDS.items()
        }
        for name, cell_values in values.items():
            matrices[name][cells] = cell_values
        marked_direct = direct and replace(direct, _is_direct=True)
        return cls(tuple(tickers), **matrices, reasons=reasons, _direct=marked_direct)

    @property
    def direct(self) -> Influence:
        """What each source adds, conditional on the other tickers and the common factors."""
        if self._is_direct:
            return self
        if self._direct is None:
            raise NotEstimatedError(f"This result has no direct edges. {NO_DIRECT_GRAPH_MESSAGE}")
        return self._direct

    @property
    def significant(self) -> int:
        """The number of edges at q ≤ 0.05."""
        return int(np.sum(self.q_value <= SIGNIFICANCE_LEVEL))

    def with_row_count(self, row_count: int) -> Influence:
        """Return a copy whose `rows`, and those of its direct graph, are `row_count` bins."""
        direct = self._direct and self._direct.with_row_count(row_count)
        return replace(self, rows=row_count, _direct=direct)

    def reindex_tickers(self, tickers: Sequence[str]) -> Influence:
        """Return the same estimates in the order of `tickers`. An unknown ticker is left out."""
        if tuple(tickers) == self.tickers:
            return self
        index_by_ticker = {ticker: index for index, ticker in enumerate(self.tickers)}
        new_indices = [index for index, ticker in enumerate(tickers) if ticker in index_by_ticker]
        old_indices = [index_by_ticker[tickers[index]] for index in new_indices]
        old_cells, new_cells = np.ix_(old_indices, old_indices), np.ix_(new_indices, new_indices)
        values = {name: getattr(self, name)[old_cells] for name in PAIR_FIELDS}
        reasons = {
            ticker: self.reasons.get(ticker, "not in this window")
            for ticker in tickers
            if ticker in self.reasons or ticker not in index_by_ticker
        }
        direct = self._direct and self._direct.reindex_tickers(tickers)
        reindexed = Influence.from_cells(tickers, new_cells, values, reasons, direct)
        return replace(reindexed, rows=self.rows, _is_direct=self._is_direct)

    def edges(self, max_q: float | None = SIGNIFICANCE_LEVEL) -> pl.DataFrame:
        """Return a row for each pair with q ≤ `max_q`, strongest first; for all pairs if None.

        The column `direct` says whether a pair is a direct edge, and the columns after it hold the
        direct graph's values.
        """
        import polars as pl

        source, target = np.nonzero(self.q_value <= (1 if max_q is None else max_q))
        tickers = pl.Series(self.tickers, dtype=pl.String)

        def build_column(graph: Influence, name: str) -> pl.Series:
            values = getattr(graph, name)[source, target]
            if values.dtype == object:
                return pl.Series(name, values.tolist(), pl.String)
            return pl.Series(name, values, nan_to_null=True)

        table = pl.DataFrame({"source": tickers[source], "target": tickers[target]})
        table = table.with_columns(build_column(self, name) for name in PAIR_FIELDS)
        if not self._is_direct:
            columns = [build_column(self._direct or self, name) for name in DIRECT_FIELDS]
            direct = pl.DataFrame(columns).select(
                (pl.col("q_value") <= SIGNIFICANCE_LEVEL).alias("direct"),
                pl.all().name.prefix(DIRECT_PREFIX),
            )
            table = table.hstack(direct if self._direct else direct.clear(len(direct)))
        return table.sort("te", "p_value", descending=[True, False], maintain_order=True)

    def __getitem__(self, pair: tuple[str, str]) -> PairInfluence:
        """Return the values of `pair` (source, target): `m["SPY", "IBM"]` is from SPY to IBM."""
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise InputError(f'Look up a pair as m["SOURCE", "TARGET"], not m[{pair!r}].')
        tickers = tuple(map(str, pair))
        for ticker in tickers:
            if ticker not in self.tickers:
                suggestion = suggest_choice(ticker, self.tickers)
                raise InputError(f"There is no ticker {ticker!r}. {suggestion}")
        cell = tuple(map(self.tickers.index, tickers))
        reason = "; ".join(
            f"{ticker}: {self.reasons[ticker]}" for ticker in tickers if ticker in self.reasons
        )
        values = {name: getattr(self, name).item(cell) for name in PAIR_FIELDS}
        return PairInfluence(**values, reason=reason or None)

    def to_polars(self, matrix: str = "te") -> pl.DataFrame:
        """Return the field named `matrix`, with a column `source` and then one per target."""
        import polars as pl

        values = self._get_matrix(matrix).T
        columns = {
            ticker: pl.Series(column.tolist(), dtype=pl.String)
            if values.dtype == object
            else column
            for ticker, column in zip(self.tickers, values, strict=True)
        }
        label_column = "source" if "source" not in columns else "from"
        return pl.DataFrame({label_column: self.tickers, **columns})

    def to_pandas(self, matrix: str = "te") -> pd.DataFrame:
        """Return the field named `matrix`, with sources as the index and targets as the columns."""
        import pandas as pd

        index, columns = (pd.Index(self.tickers, name=axis) for axis in ("source", "target"))
        return pd.DataFrame(self._get_matrix(matrix), index, columns)

    def to_networkx(self, max_q: float | None = SIGNIFICANCE_LEVEL) -> nx.DiGraph[str]:
        """Return `edges(max_q)` as a directed graph on all tickers, with TE as `weight`."""
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(self.tickers)
        for edge in self.edges(max_q).iter_rows(named=True):
            attributes = {name: value for name, value in edge.items() if value is not None}
            source, target = attributes.pop("source"), attributes.pop("target")
            graph.add_edge(source, target, weight=edge["te"], **attributes)
        return graph

    def plot(self) -> go.Figure:
        """Return a heatmap of the significant edges."""
        from market_te.figures import plot_influence

        return plot_influence(self)

    def _get_matrix(self, name: str) -> NDArray[Any]:
        if name not in PAIR_FIELDS:
            raise InputError(f"There is no matrix {name!r}. {suggest_choice(name, PAIR_FIELDS)}")
        return getattr(self, name)

    def _repr_html_(self) -> str:
        title, *notes = (line for line in repr(self).splitlines() if "→" not in line)
        top_edges = self.edges().head(10).select("source", "target", "te", "lag", "sign", "q_value")
        return f"<p>{'<br>'.join(map(escape, [title, *notes]))}</p>{top_edges._repr_html_()}"

    def __repr__(self) -> str:
        edges = self.edges()
        title = "Direct influence" if self._is_direct else "Influence"
        lines = [f"{title} among {len(self.tickers)} tickers: {len(edges)} edges at q ≤ 0.05"]
        if self._direct:
            lines[0] += f", and {self._direct.significant} direct ones"
        lines += map(_format_edge, edges.head(5).iter_rows(named=True))
        if not hasattr(self, "direct"):
            lines.append(f"  {NO_DIRECT_GRAPH_MESSAGE}")
        sources, targets = np.nonzero(self.twin)
        source_tickers = [self.tickers[source] for source in sources]
        twins = zip(source_tickers, self.twin[sources, targets], strict=True)
        lines += [f"  {line}" for line in describe_twins(twins)]
        lines += [f"  {ticker} left out: {reason}" for ticker, reason in self.reasons.items()]
        return "\n".join(lines)


@dataclass(frozen=True)
class PairInfluence(PairFields[float, int, bool, str | None]):
    """The `PairFields` of one ordered pair, as scalars. `float()` gives its TE.

    Attributes:
        reason: Why the pair was not estimated, if one of its tickers was left out.
    """

    reason: str | None = None

    def __float__(self) -> float:
        return self.te


def describe_twins(twins: Iterable[Sequence[str]]) -> list[str]:
    """Return one sentence for each distinct pair in `twins`, which are (source, twin) tickers."""
    unordered_pairs = {
        (source, "the market") if twin == "market" else tuple(sorted((source, twin)))
        for source, twin in twins
    }
    return [
        f"{first} and {second} are near copies. A direct edge of both may be that of only one."
        for first, second in sorted(unordered_pairs)
    ]


def _format_edge(edge: dict[str, Any]) -> str:
    """Format one row of `Influence.edges` as a line of the `repr`."""
    spec = select_te_format(edge["te"])
    error = "" if edge["standard_error"] is None else f" ± {edge['standard_error']:{spec}}"
    route = ", direct" if edge.get("direct") else f", via {edge['via']}" if edge["via"] else ""
    template = "  {source} → {target}: {te:{spec}}{error} nats at lag {lag}, q = {q_value:.1g}"
    return template.format(**edge, error=error, spec=spec) + route
