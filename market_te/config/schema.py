"""The whole configuration, and its validation. Each error names the invalid key."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from market_te.config.base import Settings, format_validation_error
from market_te.config.feeds import FeedSettings
from market_te.config.measures import DEFAULT_SIGNALS, MEASURES
from market_te.config.sections import (
    AlertRule,
    DashboardSettings,
    DataSettings,
    ExportRule,
    MonitorSettings,
    ReplaySettings,
    SimulationSettings,
)
from market_te.config.signals import Signal, build_default_signal
from market_te.core.errors import InputError, suggest_choice
from market_te.core.limits import MAX_TICKERS

_SECTION_MODELS: dict[str, type[Settings]] = {
    "data": DataSettings,
    "simulation": SimulationSettings,
    "feed": FeedSettings,
    "replay": ReplaySettings,
    "monitor": MonitorSettings,
    "dashboard": DashboardSettings,
    "signals": Signal,
    "alerts": AlertRule,
    "exports": ExportRule,
}
# These sections hold one table per name, as in [signals.orders].
_NAMED_SECTIONS = ("signals", "alerts", "exports")


class Config(Settings):
    """All the settings of a run, with one field per section of the config file."""

    data: DataSettings = DataSettings()
    simulation: SimulationSettings | None = None
    feed: FeedSettings | None = None
    replay: ReplaySettings = ReplaySettings()
    monitor: MonitorSettings = Field(default_factory=MonitorSettings)
    dashboard: DashboardSettings = DashboardSettings()
    signals: dict[str, Signal] = Field(default_factory=dict)
    alerts: dict[str, AlertRule] = Field(default_factory=dict)
    exports: dict[str, ExportRule] = Field(default_factory=dict)

    @field_validator("alerts", "exports")
    @classmethod
    def _check_rules(cls, rules: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Check each rule's name, and that the signal it refers to exists."""
        signals = info.data.get("signals") or DEFAULT_SIGNALS
        for name, rule in rules.items():
            _check_table_name(name)
            if getattr(rule, "kind", None) != "stale" and rule.signal not in (None, *signals):
                raise InputError(
                    f"{name} has signal = {rule.signal!r}, but there is no such signal. "
                    + suggest_choice(rule.signal, signals)
                )
        return rules

    @field_validator("alerts")
    @classmethod
    def _check_detection(
        cls, rules: dict[str, AlertRule], info: ValidationInfo
    ) -> dict[str, AlertRule]:
        """Check that `monitor.detect` has what each rule follows."""
        monitor = info.data.get("monitor")
        for name, rule in rules.items():
            if monitor and rule.detection_kind not in (None, *monitor.detect):
                raise InputError(
                    f'{name} has kind = "{rule.kind}", which needs "{rule.detection_kind}" in '
                    "monitor.detect."
                )
        return rules

    @field_validator("signals", mode="before")
    @classmethod
    def _fill_measures(cls, signals: Any) -> Any:
        """Default each signal's `measure` to its name."""
        if not isinstance(signals, dict):
            return signals
        completed_signals = {}
        for name, fields in signals.items():
            _check_table_name(name)
            if not isinstance(fields, dict):
                raise InputError(f"put {name} in the table of a signal, such as [signals.orders].")
            measure = str(fields.get("measure", name))
            if measure not in MEASURES:
                raise InputError(
                    f"{name} needs measure, one of: {', '.join(MEASURES)}. "
                    f"{measure!r} is not a measure."
                )
            completed_signals[name] = {"measure": measure} | fields
        return completed_signals

    def get_requested_signals(self) -> dict[str, Signal]:
        """Return `signals`, or the default signals if it is empty."""
        return self.signals or {name: build_default_signal(name) for name in DEFAULT_SIGNALS}

    def apply_overrides(self, **sections: Mapping[str, Any]) -> Config:
        """Return a validated copy with command-line options applied.

        Args:
            **sections: For each section, the new values by key. A value of None is ignored.
        """
        fields = self.model_dump(exclude_unset=True)
        for section, options in sections.items():
            if overrides := {key: value for key, value in options.items() if value is not None}:
                fields[section] = fields.get(section, {}) | overrides
        return parse_config(fields, "the options")


def parse_config(fields: dict[str, Any], origin: str) -> Config:
    """Validate a configuration.

    Args:
        fields: The settings by section, as parsed from TOML.
        origin: The file name or other source to cite in an error message.

    Raises:
        InputError: Lists every invalid setting.
    """
    try:
        return Config.model_validate(fields)
    except ValidationError as error:
        messages = dict.fromkeys(map(_format_config_error, error.errors()))
        raise InputError(f"In {origin}, " + "\nAlso, ".join(messages)) from None


def _check_table_name(name: str) -> None:
    """Reject a name of a signal or rule that is unsafe as a directory name."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise InputError(
            f"{name!r} must be lower-case letters, digits, _ or -, start with a letter, and have "
            "at most 40 characters."
        )


def _format_config_error(error: Mapping[str, Any]) -> str:
    """Format one pydantic error in terms of TOML keys and tables."""
    location = [str(part) for part in error["loc"]]
    location = location[: 3 if location[0] in _NAMED_SECTIONS else 2]
    key = ".".join(location)
    if error["type"] == "extra_forbidden":
        for section, model in _SECTION_MODELS.items():
            if location[-1] in model.model_fields:
                heading = f"{section}.NAME" if section in _NAMED_SECTIONS else section
                return f"{key} is in the wrong table. Put it under [{heading}]."
    elif error["type"] == "missing":
        return f"{key} is required."
    elif error["type"] == "too_long":
        return f"{key} has {len(error['input']):,} entries, and the limit is {MAX_TICKERS:,}."
    elif location[-1] == "given":
        return f'{key} should be "market" or a list of tickers, like ["SPY"].'
    elif error["type"] == "model_type":
        return f"{key} should be a table, under the heading [{key}]."
    model = _SECTION_MODELS[location[0]] if len(location) > 1 else Config
    return format_validation_error(error, key, model)
