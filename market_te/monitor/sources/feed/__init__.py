"""A live feed as a source: its warm-up, its stream, its health and its state machine."""
