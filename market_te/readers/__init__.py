"""Readers that convert files and data frames to event tables, and the market simulator."""
