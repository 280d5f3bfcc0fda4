"""Totals and summaries of event counters."""

from market_te.core.event_counters import (
    CONTROL_MESSAGES,
    SIGNING_RULES,
    compute_event_totals,
    describe_counters,
)

COUNTERS = {"accepted": 1200, "wide": 2, "crossed": 1, "late": 4, "duplicate": 0}
COUNTERS |= {CONTROL_MESSAGES: 9, SIGNING_RULES[1]: 7}


def test_totals_exclude_control_messages_and_signing_counts():
    expected = {"accepted": 1200, "duplicate": 0, "late": 4, "rejected": 3}
    assert compute_event_totals(COUNTERS) == expected


def test_description_lists_nonzero_exclusions_and_signing_rules():
    assert describe_counters({}) == "0 events"
    assert describe_counters(COUNTERS) == (
        "1,200 events; left out: 1 crossed, 4 late, 2 wide; trades: 7 signed by the quote rule"
    )
