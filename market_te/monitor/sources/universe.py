"""The tickers and sectors that a config lists."""

from typing import NamedTuple

from market_te.config.sections import DataSettings
from market_te.readers.universe_files import load_universe


class ConfiguredUniverse(NamedTuple):
    """`tickers` is None if the data decides them. `sectors` maps a ticker to its sector."""

    tickers: list[str] | None
    sectors: dict[str, str]


def load_configured_universe(data: DataSettings) -> ConfiguredUniverse:
    """Load the sectors of `data.universe`. The tickers are `data.tickers`, or else its own."""
    sectors = load_universe(data.universe) if data.universe else {}
    return ConfiguredUniverse(data.tickers or list(sectors) or None, sectors)
