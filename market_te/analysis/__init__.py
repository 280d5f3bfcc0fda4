"""Analyses of estimates: rank consistency, comparison, pooling, features and validation."""

from market_te.analysis.comparison import compare
from market_te.analysis.rank_consistency import Consistency, consistency

__all__ = ["Consistency", "compare", "consistency"]
