"""The store that the tests of pooling, comparison, validation and features share."""

import polars as pl
import pytest

from market_te import open_store
from tests.support.commands import run_cli
from tests.support.regime_quotes import MID_SIGNAL_CONFIG, generate_quotes


@pytest.fixture(scope="session")
def three_day_store(tmp_path_factory):
    """Two days on which only B follows A, and a third on which D follows C too. Read-only."""
    directory = tmp_path_factory.mktemp("three_days")
    quotes = [generate_quotes(0), generate_quotes(1), generate_quotes(2, d_follows_c=True)]
    pl.concat(quotes).write_parquet(directory / "q.parquet")
    (directory / "c.toml").write_text(MID_SIGNAL_CONFIG)
    process = run_cli("analyze", "q.parquet", "--config", "c.toml", cwd=directory, pooling=True)
    assert "Pooled over the span. A is the top net sender" in process.stdout
    return open_store(directory / "market-te-store")
