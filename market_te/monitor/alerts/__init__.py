"""Alerts: their conditions, their evaluation on stored windows, their state, and webhooks."""
