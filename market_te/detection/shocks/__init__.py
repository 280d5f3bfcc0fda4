"""Detection of price shocks: who moved first, who followed, after how long and by how much."""

from market_te.detection.shocks.detector import ShockDetector
from market_te.detection.shocks.messages import describe_shock
from market_te.detection.shocks.quotes import QuoteSampler
from market_te.detection.shocks.schema import SHOCK_SCHEMA
from market_te.detection.shocks.thresholds import DEFAULT_THRESHOLD

__all__ = ["DEFAULT_THRESHOLD", "SHOCK_SCHEMA", "QuoteSampler", "ShockDetector", "describe_shock"]
