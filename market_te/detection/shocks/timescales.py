"""The durations that shock detection uses, converted to numbers of bins."""

from dataclasses import dataclass

from market_te.core.time import DAY, HOUR, MINUTE, SECOND

_HORIZONS_SECONDS = (1, 3, 10, 30, 60)
# The bars in a block. Seven make each block of daily bins one week.
_MIN_BLOCK_BINS = 7


@dataclass(frozen=True)
class Timescales:
    """Each duration is a number of bins. For bars, a minimum number of bins replaces the time.

    Attributes:
        bin_ns: The bin width in ns.
        horizons: The lengths of the tested moves, ascending. The first is a second, or one bar.
        block: The baseline is updated once per block, on a grid that is aligned to the epoch.
        min_baseline: A ticker is tested once its baseline has this many bins.
        confirmation_timeout: A price that no quote replaces for this long counts as confirmed.
        jump: A move is a jump if half of it happens within this long.
        lead: How long before the move that opens a shock another ticker's move may have started.
        follow: How long after its detection a shock accepts followers.
        cooldown: How long after that its tickers need a larger move to open another shock.
        min_silence: The shortest silence of a ticker that can be a gap.
        max_gap: A longer gap, such as a night, is given the variance of this much trading.
        closure: If no ticker has data for this long, the next bin is an open.
    """

    bin_ns: int
    horizons: tuple[int, ...]
    block: int
    min_baseline: int
    confirmation_timeout: int
    jump: int
    lead: int
    follow: int
    cooldown: int
    min_silence: int
    max_gap: int
    closure: int

    @classmethod
    def from_bin_width(cls, bin_ns: int) -> Timescales:
        """Return the timescales for bins of `bin_ns` nanoseconds."""

        def count_bins(duration_ns: int, minimum: int = 1) -> int:
            return max(round(duration_ns / bin_ns), minimum)

        horizons = {count_bins(seconds * SECOND) for seconds in _HORIZONS_SECONDS}
        return cls(
            bin_ns=bin_ns,
            horizons=tuple(sorted(horizons)),
            block=count_bins(MINUTE, _MIN_BLOCK_BINS),
            min_baseline=count_bins(2 * MINUTE, 20),
            confirmation_timeout=count_bins(10 * SECOND),
            jump=count_bins(3 * SECOND),
            lead=count_bins(10 * SECOND),
            follow=count_bins(MINUTE, 2),
            cooldown=count_bins(5 * MINUTE, 5),
            min_silence=count_bins(MINUTE, 3),
            # A stock's overnight variance is about that of two hours of trading.
            max_gap=count_bins(2 * HOUR, 4),
            closure=count_bins(15 * MINUTE, 3),
        )

    @property
    def is_bar(self) -> bool:
        """Whether a bin is a minute or longer."""
        return self.bin_ns >= MINUTE

    @property
    def is_daily(self) -> bool:
        """Whether a bin is a day or longer, so that a skipped bin is a holiday and not a gap."""
        return self.bin_ns >= DAY
