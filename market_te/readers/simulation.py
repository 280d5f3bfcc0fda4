"""A simulated market whose direct edges are known, and change with each regime.

News affects the whole market or one sector, and each ticker reacts to it at its own speed. As in a
recorded market, that creates many weak edges at short lags, strongest from fast to slow tickers.

In addition, the tickers are arranged in a ring, sector by sector, and each drives the next eight
directly. A ticker has exogenous order bursts and price moves, and its targets respond to some of
them, more weakly and all at the same lag. A response triggers no further response. A periodic
component on the whole second and a drifting activity level add the clustering of real data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from market_te.core.array_types import BoolArray, FloatArray, IntArray
from market_te.core.events import TIME_DTYPE, build_event_table
from market_te.core.limits import BLOCK_ROWS
from market_te.core.time import MILLISECOND, MINUTE, SECOND, to_nanoseconds

START_NS = to_nanoseconds("2024-01-02T14:30:00Z")
_TICKER_PREFIX = "SIM-"
_SECTORS = ("ENE", "FIN", "HEA", "IND", "MAT", "RET", "TEC", "UTI")
_TICKERS_PER_SECTOR = 8  # until all sectors are in use
_TARGETS_PER_SOURCE = 8
_MAX_LAG = 30
_ORDER_BIN_NS = 100 * MILLISECOND
_HALF_CENT = 0.005
_MIN_PRICE_HALF_CENTS = 1000
# The probability per bin of reacting to pending news, for the slowest and the fastest ticker.
_REACTION_PROBABILITY_RANGE = (0.25, 0.9)
# Keys of the independent random streams.
_TICKER_STREAM, _GRAPH_STREAM, _EVENT_STREAM, _REACTION_STREAM = range(4)


def get_simulated_sectors(tickers: Sequence[str]) -> dict[str, str]:
    """Return the sector of each simulated ticker among `tickers`.

    The "SIM-" label and the sector are part of the name, so that every file format preserves them.
    """
    return {
        ticker: ticker.removeprefix(_TICKER_PREFIX)[:3]
        for ticker in tickers
        if ticker.startswith(_TICKER_PREFIX)
    }


@dataclass(frozen=True)
class SimulatedMarket:
    """A deterministic generator of orders and quotes, with its ground truth.

    Attributes:
        ticker_count: The number of tickers.
        minutes: The duration, from `START_NS`.
        seed: The seed of all random streams.
        regime_minutes: How long each set of direct edges lasts.
    """

    ticker_count: int = 64
    minutes: int = 70
    seed: int = 0
    regime_minutes: int = 60

    @property
    def tickers(self) -> list[str]:
        """The ticker names, such as "SIM-ENE1", in sorted order."""
        sectors = self._sector_indices
        numbers = np.arange(self.ticker_count) - np.searchsorted(sectors, sectors) + 1
        width = len(str(numbers.max()))
        return [
            f"{_TICKER_PREFIX}{_SECTORS[sector]}{number:0{width}}"
            for sector, number in zip(sectors, numbers, strict=True)
        ]

    @property
    def regimes(self) -> list[tuple[int, int]]:
        """The start and end of each regime, in ns since the epoch."""
        starts = range(0, self.minutes, self.regime_minutes)
        ends = [*starts[1:], self.minutes]
        return [
            (START_NS + start * MINUTE, START_NS + end * MINUTE)
            for start, end in zip(starts, ends, strict=True)
        ]

    @property
    def reaction_probabilities(self) -> FloatArray:
        """Each ticker's probability per bin of reacting to pending news, of shape (ticker,)."""
        rng = self._create_rng(_REACTION_STREAM)
        return rng.uniform(*_REACTION_PROBABILITY_RANGE, self.ticker_count)

    def generate_lag_matrix(self, regime: int) -> IntArray:
        """Return the direct edges of the regime with index `regime`.

        Returns:
            Shape (source, target): the lag in bins of either signal, or 0 for no edge.
        """
        rng, ticker_count = self._create_rng(_GRAPH_STREAM, regime), self.ticker_count
        ranks_in_sector = rng.random(ticker_count)
        sector_ranks = rng.permutation(len(_SECTORS))[self._sector_indices]
        ring = np.lexsort((ranks_in_sector, sector_ranks))
        log_lags = rng.uniform(0, np.log(_MAX_LAG), ticker_count)
        source_lags = np.exp(log_lags).astype(np.int64)
        lags = np.zeros((ticker_count, ticker_count), np.int64)
        # Less than half of the ring, so that no pair has an edge in both directions.
        for offset in range(1, min(_TARGETS_PER_SOURCE, (ticker_count - 1) // 2) + 1):
            lags[ring, np.roll(ring, -offset)] = source_lags[ring]
        if ticker_count == 2:
            lags[ring[0], ring[1]] = source_lags[0]
        return lags

    def list_direct_edges(self) -> pl.DataFrame:
        """Return the ground truth: `start`, `end`, `source`, `target`, and `lag` in bins."""
        tickers = self.tickers
        rows = [
            (start_ns, end_ns, tickers[source], tickers[target], lag)
            for regime, (start_ns, end_ns) in enumerate(self.regimes)
            for (source, target), lag in np.ndenumerate(self.generate_lag_matrix(regime))
            if lag
        ]
        schema: dict[str, Any] = {
            "start": TIME_DTYPE,
            "end": TIME_DTYPE,
            "source": str,
            "target": str,
            "lag": int,
        }
        return pl.DataFrame(rows, schema=schema, orient="row")

    def generate_events(self) -> Iterator[pl.DataFrame]:
        """Yield event tables of orders and quotes, in time order."""
        ticker_rng = self._create_rng(_TICKER_STREAM)
        sector_activity = np.exp(ticker_rng.uniform(-0.7, 0.5, len(_SECTORS)))
        activity = sector_activity[self._sector_indices]
        activity *= np.exp(ticker_rng.normal(0, 0.25, self.ticker_count))
        half_cents = ticker_rng.integers(10_000, 60_000, self.ticker_count)
        for regime, (start_ns, end_ns) in enumerate(self.regimes):
            rng, lags = self._create_rng(_EVENT_STREAM, regime), self.generate_lag_matrix(regime)
            # Scaling by the ratio of activities makes an edge about as detectable for any pair.
            source_strengths = rng.uniform(0.7, 1.3, (self.ticker_count, 1))
            activity_ratios: FloatArray = activity / activity[:, None]
            coupling = source_strengths * np.sqrt(activity_ratios)
            duration_ns = end_ns - start_ns

            counts = _simulate_counts(rng, duration_ns // _ORDER_BIN_NS, activity, lags, coupling)
            for rows, ticker, _ in self._sample_news_reactions(rng, len(counts), 0.07, activity):
                np.add.at(counts[:, ticker], rows, rng.geometric(0.4, len(rows)))
            moves = _simulate_moves(rng, duration_ns // SECOND, activity, lags, coupling)
            for rows, ticker, signs in self._sample_news_reactions(rng, len(moves), 0.06, activity):
                np.add.at(moves[:, ticker], rows, signs * rng.geometric(0.6, len(rows)))

            # A long random walk could fall below zero, so prices reflect at a minimum.
            mids = half_cents + np.cumsum(moves, axis=0)
            mids = _MIN_PRICE_HALF_CENTS + np.abs(mids - _MIN_PRICE_HALF_CENTS)
            half_cents = half_cents + moves.sum(axis=0)
            tables = [
                self._build_orders(rng, start_ns, counts),
                self._build_quotes(rng, start_ns, mids, moves),
            ]
            yield from pl.concat(tables).sort("time", maintain_order=True).iter_slices(BLOCK_ROWS)

    def _sample_news_reactions(
        self, rng: np.random.Generator, bin_count: int, news_rate: float, activity: FloatArray
    ) -> Iterator[tuple[IntArray, int, IntArray]]:
        """Yield, per ticker, the bins in which it reacts to news, its index, and the news' signs.

        The market has `news_rate` news items per bin, and each sector a third as many.
        """
        rates = np.r_[news_rate, np.full(len(_SECTORS), news_rate / 3)]
        shape = (bin_count, len(rates))
        news = (rng.random(shape) < rates) * rng.choice([-1, 1], shape)
        properties = zip(self._sector_indices, self.reaction_probabilities, strict=True)
        for ticker, (sector, probability) in enumerate(properties):
            relevant_news = news[:, [0, 1 + sector]]
            news_rows, scopes = np.nonzero(relevant_news)
            reaction_rows = news_rows + rng.geometric(probability, len(news_rows)) - 1
            reacts = rng.random(len(news_rows)) < 0.85 * np.sqrt(activity[ticker])
            reacts &= reaction_rows < bin_count
            yield reaction_rows[reacts], ticker, relevant_news[news_rows, scopes][reacts]

    def _build_orders(
        self, rng: np.random.Generator, start_ns: int, counts: IntArray
    ) -> pl.DataFrame:
        """Expand (bin, ticker) `counts` into orders at uniform times within their bins."""
        rows, tickers = (np.repeat(indices, counts[counts > 0]) for indices in np.nonzero(counts))
        times = start_ns + rows * _ORDER_BIN_NS + rng.integers(_ORDER_BIN_NS, size=len(rows))
        table = pl.DataFrame({"time": times, "ticker": pl.Series(self.tickers).gather(tickers)})
        return build_event_table(table, time=pl.col("time"), ticker=pl.col("ticker"), event="order")

    def _build_quotes(
        self, rng: np.random.Generator, start_ns: int, mids: IntArray, moves: IntArray
    ) -> pl.DataFrame:
        """Build a quote in the first second and at each move, from (second, ticker) half cents."""
        has_quote = moves != 0
        has_quote[0] = True
        rows, tickers = np.nonzero(has_quote)
        mid = mids[rows, tickers]
        half_spread = 2 - mid % 2  # puts the bid and the ask on whole cents
        table = pl.DataFrame(
            {
                "time": start_ns + rows * SECOND + rng.integers(SECOND, size=len(rows)),
                "ticker": pl.Series(self.tickers).gather(tickers),
                "bid": np.round((mid - half_spread) * _HALF_CENT, 2),
                "ask": np.round((mid + half_spread) * _HALF_CENT, 2),
            }
        )
        columns = {name: pl.col(name) for name in table.columns}
        return build_event_table(table, **columns, event="quote")

    @property
    def _sector_indices(self) -> IntArray:
        sector_count = min(len(_SECTORS), -(-self.ticker_count // _TICKERS_PER_SECTOR))
        return np.arange(self.ticker_count) * sector_count // self.ticker_count

    def _create_rng(self, *stream_key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream_key])


def _simulate_counts(
    rng: np.random.Generator,
    bin_count: int,
    activity: FloatArray,
    lags: IntArray,
    coupling: FloatArray,
) -> IntArray:
    """Simulate (bin, ticker) order counts: exogenous bursts, self-excitation and responses."""
    shape = (bin_count, len(activity))
    seasonality = np.where(np.arange(bin_count) % 10 == 0, 1.3, 1.0)[:, None]
    is_burst = rng.random(shape) < 0.018 * activity * seasonality * _sample_drift(rng, *shape, 300)
    rows, tickers = np.nonzero(is_burst)
    counts = np.zeros((bin_count + _MAX_LAG, len(activity)), np.int32)
    burst_sizes = 4 + rng.pareto(2.0, len(rows)) * 8
    counts[rows, tickers] = np.minimum(burst_sizes, 400)
    has_follow_up = rng.random(len(rows)) < 0.5
    delays = np.minimum(rng.geometric(0.3, has_follow_up.sum()), _MAX_LAG)
    np.add.at(counts, (rows[has_follow_up] + delays, tickers[has_follow_up]), 1)
    for source, target, triggers in _sample_triggers(rng, is_burst, lags, 0.85 * coupling):
        counts[triggers + lags[source, target], target] += rng.geometric(0.6, len(triggers))
    return counts[:bin_count]


def _simulate_moves(
    rng: np.random.Generator,
    bin_count: int,
    activity: FloatArray,
    lags: IntArray,
    coupling: FloatArray,
) -> IntArray:
    """Simulate (bin, ticker) changes of the mid in half cents: exogenous moves and responses."""
    shape = (bin_count, len(activity))
    is_move = rng.random(shape) < 0.028 * activity * _sample_drift(rng, *shape, 120)
    signs = rng.choice([-1, 1], shape)
    moves = np.zeros((bin_count + _MAX_LAG, len(activity)), np.int64)
    excess_sizes = np.minimum(rng.pareto(2.5, shape) * 1.5, 40)
    moves[:bin_count] = is_move * signs * (2 + excess_sizes).astype(np.int64)
    for source, target, triggers in _sample_triggers(rng, is_move, lags, 0.85 * coupling):
        sizes = rng.geometric(0.6, len(triggers))
        moves[triggers + lags[source, target], target] += signs[triggers, source] * sizes
    return moves[:bin_count]


def _sample_triggers(
    rng: np.random.Generator, is_exogenous: BoolArray, lags: IntArray, probabilities: FloatArray
) -> Iterator[tuple[int, int, IntArray]]:
    """Yield, per edge, the bins of the source's exogenous events to which the target responds."""
    for source, rows in enumerate(map(np.flatnonzero, is_exogenous.T)):
        for target in np.flatnonzero(lags[source]).tolist():
            yield source, target, rows[rng.random(len(rows)) < probabilities[source, target]]


def _sample_drift(
    rng: np.random.Generator, bin_count: int, ticker_count: int, knot_spacing: int
) -> FloatArray:
    """Sample a (bin, ticker) level around 1: lognormal knots, interpolated linearly."""
    knots = np.arange(0, bin_count + knot_spacing, knot_spacing)
    levels = np.exp(rng.normal(0, 0.35, (ticker_count, len(knots))))
    return np.stack([np.interp(np.arange(bin_count), knots, level) for level in levels], axis=1)
