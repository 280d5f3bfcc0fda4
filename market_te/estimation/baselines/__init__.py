"""Estimators that take one pair at a time: Granger's, the paper's baselines and its own recipe."""
