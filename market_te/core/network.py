"""Host names that the feeds and the dashboard treat as local."""

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
