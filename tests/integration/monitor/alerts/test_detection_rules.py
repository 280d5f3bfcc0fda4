"""The alert rules that follow shocks and changes, on rows that the test writes to a store."""

from contextlib import closing

import polars as pl
import pytest

from market_te import InputError
from market_te.config.schema import parse_config
from market_te.config.signals import build_default_signal
from market_te.core.time import MINUTE, SECOND
from market_te.monitor.alerts.detections import create_detection_evaluators
from market_te.monitor.alerts.state import AlertStateStore
from market_te.monitor.detection.planning import resolve_alert_rules, select_change_signals
from market_te.store.layout import SHOCK_SERIES, DetectionSeries
from market_te.store.schema import DETECTION_SCHEMAS, Manifest, PriceSettings
from market_te.store.writer import StoreWriter
from tests.support.market_data import OPEN_NS

MANIFEST = Manifest(
    tickers=list("ABCD"),
    calendar="24/7",
    timezone="UTC",
    signals={name: build_default_signal(name) for name in ("orders", "mid")},
    prices=PriceSettings(bin="1s", basis="quote"),
)
CHANGE_SERIES = DetectionSeries("changes", "mid")


def make_change(minute, source, target, increase=0.1):
    time_ns = OPEN_NS + minute * MINUTE
    levels = {"te_before": 0.2, "te_after": 0.2 + increase, "direction": 1 if increase > 0 else -1}
    pair = {"signal": "mid", "source": source, "target": target, "lag": 1}
    return {"detected_at": time_ns, "onset": time_ns - MINUTE, **pair, **levels}


def make_shock_row(shock_id, second, ticker, is_origin):
    times = {"detected_at": OPEN_NS + second * SECOND, "onset": OPEN_NS, "delay_seconds": 0.0}
    return {"shock_id": shock_id, "kind": "jump", "ticker": ticker, "is_origin": is_origin, **times}


def evaluate_rule(path, series, rows, step_seconds, **rule):
    """Evaluate three hours twice, as a repeated run does, and return the alerts in seconds."""
    rules = parse_config({"alerts": {"rule": rule}}, "the test").alerts
    with closing(StoreWriter(path, MANIFEST)) as writer:
        writer.write_detections(series, pl.DataFrame(rows, DETECTION_SCHEMAS[series.kind]))
        for _ in range(2):
            state = AlertStateStore(rules, writer, "batch")
            [evaluator] = create_detection_evaluators(rules, writer.store, state)[series]
            for start_ns in range(OPEN_NS, OPEN_NS + 180 * MINUTE, step_seconds * SECOND):
                evaluator.evaluate_span(start_ns, start_ns + step_seconds * SECOND)
    seconds = (pl.col("fired_at", "resolved_at").to_physical() - OPEN_NS) // SECOND
    return writer.store.alerts().select(seconds, "message", "resolution").rows()


@pytest.mark.parametrize(
    ("rule", "expected_minutes"),
    [
        ({"kind": "edge"}, [(10, 15), (15, 75), (100, 160)]),
        ({"kind": "edge", "above": 0.5}, [(12, 72)]),
        # Two steps of five minutes later, unless the change is reversed by then.
        ({"kind": "edge", "windows": 3}, [(20, 25), (25, 85)]),
        ({"kind": "leader"}, [(30, 90)]),
        ({"kind": "connectedness"}, [(50, 60), (60, 120)]),
    ],
)
@pytest.mark.parametrize("step_seconds", [225, 3 * 3600])
def test_change_rule_fires_once_for_any_batching(tmp_path, rule, expected_minutes, step_seconds):
    rows = [
        make_change(5, "C", "D", 0.01),
        make_change(10, "A", "B"),
        make_change(11, "A", "C"),
        make_change(12, "A", "D", 0.6),
        make_change(30, "B", None),
        make_change(35, None, "B"),
        make_change(40, "C", None, -0.1),
        make_change(50, None, None),
        make_change(60, None, None, -0.1),
        make_change(100, "D", "A"),
        make_change(105, "D", "A", -0.1),
    ]
    alerts = evaluate_rule(tmp_path, CHANGE_SERIES, rows, step_seconds, signal="mid", **rule)
    assert [(fired / 60, resolved / 60) for fired, resolved, *_ in alerts] == expected_minutes
    if rule == {"kind": "edge"}:
        assert alerts[1][2].startswith("14:41:00 mid: A")
        assert alerts[1][2].endswith("1 more change came with it.")


@pytest.mark.parametrize("step_seconds", [25, 3 * 3600])
def test_shock_rule_fires_for_each_new_origin_and_resolves_with_followers(tmp_path, step_seconds):
    rows = [
        make_shock_row(1, 1, "A", True),
        make_shock_row(1, 2, "B", True),
        make_shock_row(1, 30, "C", False),
        make_shock_row(4, 61, "A", True),
        make_shock_row(2, 600, "D", False) | {"kind": "gap", "delay_seconds": None},
        make_shock_row(3, 900, "D", True),
    ]
    alerts = evaluate_rule(tmp_path, SHOCK_SERIES, rows, step_seconds, kind="shock")
    assert [alert[:2] for alert in alerts] == [(1, 2), (2, 61), (61, 121), (900, 960)]
    assert "A and B moved" in alerts[1][2]
    assert "C" not in alerts[1][2]
    assert "C followed" in alerts[1][3]


def test_default_rules_follow_prices_and_yield_to_configured_ones():
    def resolve_rules(**fields):
        config = parse_config(fields, "the test")
        rules = resolve_alert_rules(config, MANIFEST, select_change_signals(config, MANIFEST))
        return {name: (rule.kind, rule.signal) for name, rule in rules.items()}

    assert resolve_rules() == {"shock": ("shock", None), "connectedness": ("connectedness", "mid")}
    assert resolve_rules(monitor={"detect": ["shocks"]}).keys() == {"shock"}
    assert resolve_rules(alerts={"desk": {"kind": "shock"}, "pair": {"kind": "edge"}}) == {
        "connectedness": ("connectedness", "mid"),
        "desk": ("shock", None),
        "pair": ("edge", "orders"),
    }
    with pytest.raises(InputError, match=r'needs "changes" in monitor\.detect'):
        resolve_rules(monitor={"detect": []}, alerts={"pair": {"kind": "edge"}})
