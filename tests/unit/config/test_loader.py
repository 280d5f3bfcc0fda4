"""Loading and validation of config files."""

from pathlib import Path

import pytest

from market_te import InputError
from market_te.config.loader import load_config
from market_te.config.signals import build_default_signal

EXAMPLE_CONFIGS = sorted((Path(__file__).parents[3] / "configs").glob("*.toml"))


def load_toml(directory, text):
    (directory / "config.toml").write_text(text)
    return load_config(directory / "config.toml")


def test_example_configs_are_found():
    assert EXAMPLE_CONFIGS


@pytest.mark.parametrize("path", EXAMPLE_CONFIGS, ids=lambda path: path.name)
def test_example_config_loads_with_default_signals(path):
    assert {"orders", "mid"} <= set(load_config(path).get_requested_signals())


def test_signal_inherits_defaults_of_its_measure(tmp_path):
    text = '[signals.net]\nmeasure = "orders"\ngiven = "market"\nstep = "1.5m"'
    config = load_toml(tmp_path, text)
    overrides = {"given": "market", "step": 90 * 10**9}
    assert config.signals == {"net": build_default_signal("orders").model_copy(update=overrides)}
    assert config.signals["net"].period == 10
    assert build_default_signal("mid").period is None


def test_paths_are_resolved_relative_to_config_file(tmp_path):
    config = load_toml(tmp_path, '[data]\npaths = ["ticks/*.csv"]\n[monitor]\nstore = "out"')
    assert config.data.paths == [str(tmp_path / "ticks/*.csv")]
    assert config.monitor.store == str(tmp_path / "out")


def test_default_store_and_builtin_universe_are_not_resolved(tmp_path):
    config = load_toml(tmp_path, '[data]\nuniverse = "us64"')
    assert config.data.universe == "us64"
    assert config.monitor.store_path == Path("market-te-store")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[replay]\nsped = 2", "replay.sped is not a setting. Did you mean 'speed'"),
        ("[replays]", "replays is not a setting. Did you mean 'replay'"),
        ("port = 80", r"port is in the wrong table. Put it under \[dashboard\]"),
        ("[replay]\nspeed = 0", "replay.speed is 0, but should be greater than 0"),
        ("[replay]\nspeed = nan", "replay.speed is nan"),
        ('[monitor]\nworkers = "2"', "monitor.workers is '2', but should be a valid integer"),
        ("[signals.orders]\nstep = 30", 'signals.orders.step: 30 is not a duration. .*"30s"'),
        ('[signals.orders]\nstep = "250ms"', 'whole number of 100ms bins.* not "250ms"'),
        ('[signals.mid]\nwindow = "1m"', 'window must be "6m" to .* not "1m"'),
        ('[signals.mid]\nbin = "5ms"', 'bin must be at least "10ms".* not "5ms"'),
        ("[signals.mid]\nlag = 3", "Did you mean 'lags'"),
        ('[signals.mid]\nestimator = "GMB"', "no estimator 'GMB'"),
        ('[signals.mid]\ngiven = "SPY"', r'list of tickers, like \["SPY"\]'),
        ("[signals.mid]\nalpha = 0", "signals.mid.alpha is 0, but should be greater than 0"),
        ('[signals.mid]\nat = ["noon"]', "'noon' is not a session time"),
        ('[signals.mid]\nsource = "mid"', 'source must differ from measure = "mid"'),
        ('[signals.flow]\nbasis = "quote"', 'flow has no basis "quote". Use "trade"'),
        ('[feed]\nname = "binanse"', "Did you mean 'binance'"),
        ('[feed]\nname = "alpaca"\nkey = "abc"', "feed.key is not a setting"),
        ("[feed]", "feed.name is required"),
        ('[monitor]\nretention = "1h"', 'at least "1d", not "1h"'),
        ('[data.columns]\ntiker = "name"', "Did you mean 'ticker'"),
        ("[signals.prices]", "prices needs measure"),
        ('[signals."../up"]\nmeasure = "mid"', "must be lower-case letters"),
        ('[alerts.big]\nkind = "edge"\nsignal = "mdi"', "signal = 'mdi'.* Did you mean 'mid'"),
        ('[data]\ntimezone = "America/NewYork"', "Did you mean 'America/New_York'"),
        ('[data]\ncalendar = "XNY"', "Did you mean 'XNYS'"),
        pytest.param(f"[data]\ntickers = {['A'] * 3001}", "has 3,001 entries", id="3001 tickers"),
        ("[data", "not valid TOML"),
    ],
)
def test_invalid_setting_error_names_key_and_fix(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_toml(tmp_path, text)
