"""The on-disk store of bins and results: immutable Parquet files, one per window."""

from market_te.store.api import Store, open_store

__all__ = ["Store", "open_store"]
