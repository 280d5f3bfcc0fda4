"""Parsing of the command line."""

import math
from importlib import import_module

import pytest

from market_te.cli.parser import COMMANDS, build_parser


@pytest.mark.parametrize("name", COMMANDS)
def test_command_has_handler_function(name):
    module = import_module(f"market_te.cli.{COMMANDS[name].module}")
    assert callable(getattr(module, f"handle_{name}"))


@pytest.mark.parametrize("name", COMMANDS)
def test_command_prints_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        build_parser().parse_args([name, "--help"])
    assert f"market-te {name}" in capsys.readouterr().out


@pytest.mark.parametrize(("text", "expected"), [("8", 8), ("2.5x", 2.5), ("max", math.inf)])
def test_speed_accepts_factor_or_max(text, expected):
    assert build_parser().parse_args(["demo", "--speed", text]).speed == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [(["--given", "market"], "market"), (["--given", "A, B", "--given=C"], ["A", "B", "C"])],
)
def test_given_accepts_market_or_accumulated_tickers(flags, expected):
    assert build_parser().parse_args(["analyze", "events.csv", *flags]).given == expected
