"""The `market-te` command."""

from market_te.cli.entry import main

__all__ = ["main"]
