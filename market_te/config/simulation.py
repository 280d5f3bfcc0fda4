"""Limits of the simulated market."""

MAX_SIMULATION_MINUTES = 60 * 24 * 31
