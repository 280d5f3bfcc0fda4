"""File formats: one module per vendor format, and the recognition of CSV and Parquet tables."""
