"""A reported change, and its message for a desk."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from market_te.core.time import format_duration


class Change(NamedTuple):
    """One change in who predicts whom.

    Attributes:
        detected_at: One more than the index of the last bin that the row rests on.
        onset: The index of the estimated first bin of the change.
        source: A ticker, or None for the whole market.
        target: A ticker, or None for the whole market. With no source either, the change is in
            connectedness.
        lag: The lag of the effect in bins, or None for connectedness.
        direction: +1 if the TE rose, and −1 if it fell.
        te_before: The TE before the onset, in nats. For a leader it is summed over the targets, and
            for connectedness also averaged over the sources.
        te_after: The same from the onset to `detected_at`.
    """

    detected_at: int
    onset: int
    source: str | None
    target: str | None
    lag: int | None
    direction: int
    te_before: float
    te_after: float


def format_change(change: Mapping[str, Any], bin_ns: int | None = None) -> str:
    """Return one sentence about `change`, without its times.

    Args:
        change: A row of `detect_changes` or of a store, or `Change._asdict()`.
        bin_ns: The bin length in nanoseconds. Without it, the lag is given in bins.
    """
    source, target, lag = change["source"], change["target"], change["lag"]
    is_increase = change["direction"] > 0
    verb = "rose" if is_increase else "fell"
    levels = f"{verb} from {change['te_before']:.3f} to {change['te_after']:.3f} nats"
    if source is None and target is None:
        return f"Connectedness {levels}."
    if target is None:
        subject = f"{source} predicts the market {'more' if is_increase else 'less'} strongly"
    elif source is None:
        subject = f"{target} follows the market {'more' if is_increase else 'less'} strongly"
    else:
        subject = f"{source} → {target} {'strengthened' if is_increase else 'weakened'}"
    duration = format_duration(lag * bin_ns) if bin_ns else f"{lag} bin{'s' if lag > 1 else ''}"
    quantity = "its outflow" if target is None else "TE"
    return f"{subject}, at a lag of {duration}: {quantity} {levels}."
