"""Which detectors a run has, and which alert rules follow them."""

import logging
from collections.abc import Mapping

from market_te.config.schema import Config
from market_te.config.sections import AlertRule
from market_te.config.signals import Signal, build_default_signal
from market_te.core.errors import InputError
from market_te.detection.changes.detector import MAX_CHANGE_TICKERS
from market_te.monitor.sources.base import SourceMetadata
from market_te.store import Store
from market_te.store.schema import Manifest, PriceSettings

_log = logging.getLogger(__name__)

# Signals that agree in these settings have the same changes.
_DETECTOR_INPUT_KEYS = {"measure", "bin", "basis", "source", "source_basis", "lags"}


def select_price_settings(
    config: Config, metadata: SourceMetadata, store: Store | None
) -> PriceSettings | None:
    """Return how the prices are binned for shock detection, or None if the run detects no shocks.

    Args:
        config: The run's settings.
        metadata: The description of its input.
        store: The store that it adds to. If that has prices, their settings are kept.

    Raises:
        InputError: The config has a `shock` rule, and the input has no suitable prices.
    """
    if "shocks" not in config.monitor.detect:
        return None
    stored = store.manifest.prices if store else None
    try:
        if not metadata.has_events:
            if metadata.prices is None or stored not in (None, metadata.prices):
                raise InputError("The input store has no prices with the output store's settings.")
            return metadata.prices
        requested = stored.to_signal() if stored else build_default_signal("mid")
        signal = metadata.catalog.resolve_signal(requested)
    except InputError as error:
        _report_unavailable_detection(config, "shocks", str(error), is_expected=stored is None)
        return None
    return PriceSettings.from_signal(signal)


def select_change_signals(config: Config, manifest: Manifest) -> tuple[str, ...]:
    """Return the names of the signals in `manifest` whose changes a run of `config` detects.

    A signal with the bins and lags of an earlier one is omitted, unless an alert rule names it.

    Raises:
        InputError: The config has a rule that follows changes, and there are too many tickers.
    """
    if "changes" not in config.monitor.detect:
        return ()
    if (ticker_count := len(manifest.tickers)) > MAX_CHANGE_TICKERS:
        reason = f"The limit is {MAX_CHANGE_TICKERS:,} tickers, and there are {ticker_count:,}."
        _report_unavailable_detection(config, "changes", reason, is_expected=False)
        return ()
    names_by_input: dict[str, str] = {}
    for name, signal in manifest.signals.items():
        names_by_input.setdefault(signal.model_dump_json(include=_DETECTOR_INPUT_KEYS), name)
    required = {rule.signal for rule in config.alerts.values() if rule.detection_kind == "changes"}
    return tuple(name for name in manifest.signals if name in {*names_by_input.values(), *required})


def resolve_alert_rules(
    config: Config, manifest: Manifest, change_signal_names: tuple[str, ...]
) -> dict[str, AlertRule]:
    """Return the rules of `config` with their signals resolved, and the default rules.

    Args:
        config: The run's settings. It replaces a default rule with one of that kind or name.
        manifest: The run's signals and prices.
        change_signal_names: The signals whose changes are detected.
    """
    configured_kinds = {rule.kind for rule in config.alerts.values()}
    is_available = {"shock": manifest.prices, "connectedness": change_signal_names}
    rules = {
        kind: AlertRule.model_validate({"kind": kind})
        for kind in is_available
        if is_available[kind] and kind not in configured_kinds
    } | config.alerts
    signals = {name: manifest.signals[name] for name in change_signal_names}
    return {
        name: rule.model_copy(update={"signal": _select_price_signal(signals)})
        if rule.kind == "connectedness" and rule.signal is None
        else rule
        for name, rule in rules.items()
    }


def _select_price_signal(signals: Mapping[str, Signal]) -> str:
    """Return the name of the first of `signals` that is from prices to prices, or of the first."""
    return max(
        signals, key=lambda name: signals[name].measure == "mid" and not signals[name].source
    )


def _report_unavailable_detection(
    config: Config, kind: str, reason: str, is_expected: bool
) -> None:
    """Raise if a rule of `config` follows the `kind` of detection, and otherwise log `reason`."""
    for name, rule in config.alerts.items():
        if rule.detection_kind == kind:
            raise InputError(f"Cannot detect the {kind} that alerts.{name} follows. {reason}")
    _log.log(
        logging.DEBUG if is_expected else logging.WARNING, "No %s are detected. %s", kind, reason
    )
