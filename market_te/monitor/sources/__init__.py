"""The inputs of a run, behind one `EventSource` protocol: recorded events, a feed, stored bins."""
