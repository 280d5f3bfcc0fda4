"""The lowest layer: events, time, calendars, errors, limits and atomic writes."""
