"""The choice of a run's source."""

import pytest

from market_te import InputError
from market_te.config.schema import parse_config
from market_te.monitor.clock import SYSTEM_CLOCK
from market_te.monitor.sources.selection import open_source


def test_config_with_two_inputs_is_rejected_by_name():
    config = parse_config({"data": {"paths": ["a.csv"]}, "simulation": {}}, "the test")
    with pytest.raises(InputError, match=r"data\.paths and \[simulation\] are set"):
        open_source(config, None, SYSTEM_CLOCK)
