"""Empirical Bayes across the pairs of a window: hypothesis weights and shrinkage of TE."""
