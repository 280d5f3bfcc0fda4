"""Conditional transfer entropy: what a source adds given the factors or other tickers."""
