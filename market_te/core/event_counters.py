"""Counts of the accepted events, and of the rejected ones by reason."""

from collections import Counter
from collections.abc import Mapping

# The keys are "accepted", a rejection reason, or one of the constants below.
EventCounters = Counter[str]
# These keys are not rejections: a control message is no event, and the others count accepted ones.
CONTROL_MESSAGES = "control messages"
INVALID_MIDS = "mids of a crossed or wide book"
SIGNING_RULES = (
    "signed by their reported side",
    "signed by the quote rule",
    "signed by the tick rule",
)


def compute_event_totals(counters: Mapping[str, int]) -> dict[str, int]:
    """Sum `counters` into four disjoint totals: accepted, duplicate, late and rejected."""
    totals = {outcome: counters.get(outcome, 0) for outcome in ("accepted", "duplicate", "late")}
    reasons = set(counters) - {*totals, CONTROL_MESSAGES, INVALID_MIDS, *SIGNING_RULES}
    return totals | {"rejected": sum(counters[reason] for reason in reasons)}


def describe_counters(counters: Mapping[str, int]) -> str:
    """Summarize `counters` in one line: accepted events, exclusions, and how trades were signed."""
    other_keys = ("accepted", CONTROL_MESSAGES, *SIGNING_RULES)
    exclusions = [
        f"{count:,} {reason}"
        for reason, count in sorted(counters.items())
        if count and reason not in other_keys
    ]
    signings = [f"{counters[rule]:,} {rule}" for rule in SIGNING_RULES if counters.get(rule)]
    clauses = [f"{counters.get('accepted', 0):,} events"]
    if exclusions:
        clauses.append(f"left out: {', '.join(exclusions)}")
    if signings:
        clauses.append(f"trades: {', '.join(signings)}")
    return "; ".join(clauses)
