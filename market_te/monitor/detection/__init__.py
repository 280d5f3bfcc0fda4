"""The detection of shocks and changes during a run: its input, its threads and its output."""
