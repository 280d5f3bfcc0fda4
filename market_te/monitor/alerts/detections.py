"""The alert rules that follow the stored shocks and changes.

An evaluator keeps no state: its result depends only on the stored rows and on its rule's last
alert. A rule never fires at or before its last firing time, so no restart or repeated run, and no
batching of the spans, can repeat or change an alert.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Protocol

import polars as pl

from market_te.analysis.summaries.detections import describe_changes
from market_te.config.sections import AlertRule
from market_te.core.time import MINUTE, format_duration
from market_te.core.trading_days import MAX_CLOSURE_NS
from market_te.detection.shocks import describe_shock
from market_te.detection.shocks.timescales import Timescales
from market_te.monitor.alerts.state import AlertStateStore
from market_te.store import Store
from market_te.store.layout import SHOCK_SERIES, DetectionSeries

_DETECTED_NS = pl.col("detected_at").to_physical()
# One change of regime is detected pair by pair, over minutes. It must not flood a channel.
_MIN_CHANGE_ALERT_INTERVAL_NS = 5 * MINUTE


class DetectionAlertEvaluator(Protocol):
    """Evaluates one rule on the rows of one detector."""

    def evaluate_span(self, start_ns: int, end_ns: int) -> None:
        """Fire and resolve what is due in `(start_ns, end_ns]`, whose rows are all stored."""


class ShockAlertEvaluator:
    """Fires at a shock's first rows, and resolves with its followers once it can gain no more.

    It fires again in between if later rows add a ticker that moved first. A price that is far away
    when a gap ends has no origin, and fires nothing.

    Args:
        rule_name: The rule's name.
        bin_ns: The bin width of the prices.
        store: The store to read the shocks from.
        alert_state: Receives the alerts.
    """

    def __init__(
        self, rule_name: str, bin_ns: int, store: Store, alert_state: AlertStateStore
    ) -> None:
        self._rule_name = rule_name
        timescales = Timescales.from_bin_width(bin_ns)
        # How long after its first rows a shock can gain more. Daily bins count only trading days.
        self._duration_ns = timescales.follow * bin_ns + timescales.is_daily * MAX_CLOSURE_NS
        self._store = store
        self._alert_state = alert_state

    def evaluate_span(self, start_ns: int, end_ns: int) -> None:
        """Fire and resolve what is due in `(start_ns, end_ns]`, whose rows are all stored."""
        after_ns = max(start_ns, self._alert_state.get_last_fired_ns(self._rule_name))
        rows = self._store.read_detections(SHOCK_SERIES, after_ns + 1, end_ns)
        for time_ns in rows.filter("is_origin").select(_DETECTED_NS.unique().sort()).to_series():
            self._resolve_ended_shocks(time_ns)
            self._alert_state.fire_alert(
                self._rule_name, self._describe_shocks(self._read_shocks(time_ns, time_ns)), time_ns
            )
        self._resolve_ended_shocks(end_ns)

    def _resolve_ended_shocks(self, until_ns: int) -> None:
        if not (alert := self._alert_state.get_firing_alert(self._rule_name)):
            return
        rows = self._read_shocks(alert.fired_at, min(alert.fired_at + self._duration_ns, until_ns))
        # There are no rows if they were deleted or damaged.
        first_ns = rows.select(_DETECTED_NS.min()).item() or alert.fired_at
        if (time_ns := first_ns + self._duration_ns) <= until_ns:
            message = self._describe_shocks(rows) or alert.message
            self._alert_state.resolve_alert(self._rule_name, message, time_ns)

    def _read_shocks(self, fired_at_ns: int, until_ns: int) -> pl.DataFrame:
        """Read the rows, up to `until_ns`, of the shocks that fired the rule at `fired_at_ns`."""
        rows = self._store.read_detections(SHOCK_SERIES, fired_at_ns - self._duration_ns, until_ns)
        is_trigger = pl.col("is_origin") & (fired_at_ns == _DETECTED_NS)
        return rows.filter(is_trigger.any().over("shock_id"))

    def _describe_shocks(self, rows: pl.DataFrame) -> str:
        timezone = self._store.manifest.timezone
        return " ".join(describe_shock(shock, timezone) for shock in rows.partition_by("shock_id"))


class ChangeAlertEvaluator:
    """Fires at the changes that match a rule, and resolves one window after the last of them.

    Args:
        rule_name: The rule's name.
        rule: An `edge`, `leader` or `connectedness` rule, with its signal resolved.
        store: The store to read the changes from.
        alert_state: Receives the alerts.

    Attributes:
        series: The series of the changes.
    """

    def __init__(
        self, rule_name: str, rule: AlertRule, store: Store, alert_state: AlertStateStore
    ) -> None:
        self.series = DetectionSeries("changes", str(rule.signal))
        self._rule_name = rule_name
        self._is_match = _build_change_predicate(rule)
        self._store = store
        self._alert_state = alert_state
        self._signal = store.manifest.signals[self.series.name]
        self._confirmation_ns = (rule.windows - 1) * self._signal.step

    def evaluate_span(self, start_ns: int, end_ns: int) -> None:
        """Fire and resolve what is due in `(start_ns, end_ns]`, whose rows are all stored."""
        changes = self._read_confirmed_changes(start_ns - _MIN_CHANGE_ALERT_INTERVAL_NS, end_ns)
        while True:
            last_fired_ns = self._alert_state.get_last_fired_ns(self._rule_name)
            changes = changes.filter(pl.col("due_ns") > last_fired_ns)
            if changes.is_empty():
                break
            time_ns = max(changes["due_ns"][0], last_fired_ns + _MIN_CHANGE_ALERT_INTERVAL_NS)
            if time_ns > end_ns:
                break
            self._resolve_expired_alert(time_ns - 1)
            due_changes = changes.filter(pl.col("due_ns") <= time_ns)
            message = describe_changes(due_changes, self._store.manifest)
            self._alert_state.fire_alert(self._rule_name, message, time_ns)
        self._resolve_expired_alert(end_ns)

    def _read_confirmed_changes(self, after_ns: int, until_ns: int) -> pl.DataFrame:
        """Read the matching changes whose `due_ns` is in `(after_ns, until_ns]`, in that order.

        A change is due `rule.windows - 1` steps after its detection, unless it is reversed by then.
        """
        since_ns = after_ns + 1 - self._confirmation_ns
        changes = self._store.read_detections(self.series, since_ns, until_ns)
        if changes.is_empty():
            return changes.with_columns(due_ns=_DETECTED_NS)
        due_ns, pair = _DETECTED_NS + self._confirmation_ns, ("source", "target")
        is_reversed = (pl.col("direction").shift(-1).over(pair) != pl.col("direction")) & (
            _DETECTED_NS.shift(-1).over(pair) <= due_ns
        )
        is_confirmed = ~is_reversed.fill_null(False) & (due_ns <= until_ns)
        return changes.filter(self._is_match & is_confirmed).with_columns(due_ns=due_ns)

    def _resolve_expired_alert(self, until_ns: int) -> None:
        alert, window_ns = self._alert_state.get_firing_alert(self._rule_name), self._signal.window
        duration_ns = max(window_ns, _MIN_CHANGE_ALERT_INTERVAL_NS)
        if alert and (time_ns := alert.fired_at + duration_ns) <= until_ns:
            message = f"No further change in {format_duration(duration_ns)}."
            self._alert_state.resolve_alert(self._rule_name, message, time_ns)


def create_detection_evaluators(
    rules: Mapping[str, AlertRule], store: Store, alert_state: AlertStateStore
) -> dict[DetectionSeries, list[DetectionAlertEvaluator]]:
    """Return the evaluators of each series of `store`, for those of `rules` that follow one."""
    evaluators = defaultdict[DetectionSeries, list[DetectionAlertEvaluator]](list)
    for name, rule in rules.items():
        if rule.detection_kind == "changes" and rule.signal in store.manifest.signals:
            evaluator = ChangeAlertEvaluator(name, rule, store, alert_state)
            evaluators[evaluator.series].append(evaluator)
        elif rule.kind == "shock" and (prices := store.manifest.prices):
            evaluators[SHOCK_SERIES].append(
                ShockAlertEvaluator(name, prices.bin, store, alert_state)
            )
    return evaluators


def _build_change_predicate(rule: AlertRule) -> pl.Expr:
    """Return whether a row of changes triggers `rule`. A null ticker is the whole market."""
    has_source, has_target = pl.col("source").is_not_null(), pl.col("target").is_not_null()
    if rule.kind == "edge":
        return has_source & has_target & (pl.col("te_after") - pl.col("te_before") >= rule.above)
    if rule.kind == "leader":
        return has_source & ~has_target & (pl.col("direction") > 0)
    return ~has_source & ~has_target
