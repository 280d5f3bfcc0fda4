"""The configuration schema, its loader, and the selection of bins, windows and lags."""
