"""Sliding windows: their schedule, their construction from bins, and their dispatch to workers."""
