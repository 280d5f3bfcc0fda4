"""The windows that `rolling` skips, which are those that the monitor skips."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from market_te import InputError, open_store, rolling
from tests.support.commands import run_cli
from tests.support.market_data import OPEN_NS, SECOND

OPTIONS = {"window": 400, "lags": 2, "estimator": "granger"}


def make_counts(bin_count=1200):
    """Return independent counts of three tickers, shape (bin, ticker)."""
    return np.random.default_rng(0).poisson(3, (bin_count, 3)).astype(float)


def test_window_with_constant_given_ticker_is_skipped_with_reason(caplog):
    values = make_counts()
    expected = rolling(values, given=["2"], **OPTIONS)
    assert expected.skipped.is_empty()
    values[798:, 2] = 0
    result = rolling(values, given=["2"], **OPTIONS)
    assert result.ends.to_list() == [400, 800]
    assert_frame_equal(result[0].edges(None), expected[0].edges(None), check_exact=True)
    [(end, reason)] = result.skipped.rows()
    assert end == 1200
    assert "constant" in reason
    assert "Skipped 1 of 3 windows" in caplog.text
    assert reason in caplog.text


def test_skipped_windows_and_reasons_equal_the_monitors(tmp_path):
    counts = make_counts(1500).astype(int)
    counts[590:910, 2] = 0
    counts[1100:1200] = 0
    seconds, tickers = (np.repeat(index, counts[counts > 0]) for index in np.nonzero(counts))
    events = {"time": OPEN_NS + seconds * SECOND + 7, "ticker": np.array([*"ABX"])[tickers]}
    pl.DataFrame(events).write_parquet(tmp_path / "e.parquet")
    settings = 'bin = "1s"\nwindow = "5m"\nlags = 2\nestimator = "granger"\ngiven = ["X"]\n'
    (tmp_path / "c.toml").write_text(f'[signals.orders]\nstep = "5m"\n{settings}')
    run_cli("analyze", "e.parquet", "--config", "c.toml", cwd=tmp_path)
    store = open_store(tmp_path / "market-te-store")
    result = rolling(store.bins("orders"), "5m", lags=2, estimator="granger", given=["X"])
    expected = store.windows(unfinished=True).filter(status="skipped")
    assert len(expected) == 2
    assert_frame_equal(result.skipped, expected.select("window_end", "reason"))
    assert result.ends.to_list() == store.windows()["window_end"].to_list()


@pytest.mark.parametrize(
    ("options", "message"), [({"given": ["QQQ"]}, "QQQ"), ({"regularizer": "typo"}, "regularizer")]
)
def test_invalid_option_raises_instead_of_skipping_every_window(options, message, caplog):
    with pytest.raises(InputError, match=message):
        rolling(make_counts(), **OPTIONS, **options)
    assert not caplog.text
