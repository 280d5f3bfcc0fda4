"""Live feed adapters. Each is a module with a `Feed` class, listed in `config.feeds.FEEDS`."""
