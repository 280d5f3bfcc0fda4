"""Runs: from an event source, through windows and workers, to the store.

`runner` is the entry point, and owns every other component of a run.
"""
