"""Shocks and sequential change detection: bins in, a table of events out."""
