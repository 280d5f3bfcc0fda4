"""Transfer entropy estimation on arrays. Nothing here reads a file or depends on the time."""

from market_te.estimation.api import influence, transfer_entropy
from market_te.estimation.result import Influence, PairInfluence

__all__ = ["Influence", "PairInfluence", "influence", "transfer_entropy"]
