"""Orchestration: run the estimation stages, in blocks of targets, on an executor."""
