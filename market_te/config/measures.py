"""The declaration of each measure: the quantity that a signal puts in its bins.

To add a measure, add a `MeasureSpec` to `MEASURES`, and a `BinAggregator` under the same name to
`market_te.preprocessing.aggregators.AGGREGATORS`. `--help` lists the names, so this module uses no
third-party package.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# The type of event from which a measure is computed.
Basis = Literal["order", "quote", "trade"]


@dataclass(frozen=True)
class MeasureSpec:
    """The properties of a measure that do not depend on how its bins are computed.

    Attributes:
        descriptions: The display text for each supported basis, with the preferred basis first.
        is_count: The values are event counts, not real numbers.
        is_level: The value persists between events, instead of being zero in an empty bin.
        is_price_based: The value is computed from prices alone, so bars can supply it too.
        required_columns: The size columns that the events must have, as text for an error message.
        default_bin: The default bin width, as a duration.
        default_window: The default window length, as a duration.
        default_step: The default interval between window ends, as a duration.
    """

    descriptions: Mapping[Basis, str]
    is_count: bool = False
    is_level: bool = False
    is_price_based: bool = False
    required_columns: str | None = None
    default_bin: str = "1s"
    default_window: str = "1h"
    default_step: str = "5m"


MEASURES = {
    "orders": MeasureSpec(
        {"order": "new orders", "quote": "quote updates", "trade": "trades"},
        is_count=True,
        default_bin="100ms",
        default_window="5m",
        default_step="30s",
    ),
    "mid": MeasureSpec(
        {"quote": "mid-price change", "trade": "trade-price change"}, is_price_based=True
    ),
    "flow": MeasureSpec({"trade": "signed volume"}, required_columns="size"),
    "imbalance": MeasureSpec(
        {"quote": "book imbalance"}, is_level=True, required_columns="bid_size and ask_size"
    ),
    "volatility": MeasureSpec(
        {"quote": "size of the mid-price change", "trade": "size of the price change"},
        is_price_based=True,
    ),
}
# The signals of a configuration that defines none.
DEFAULT_SIGNALS = ("orders", "mid")
