"""Exports of a store's windows as edge tables, graphs, NumPy arrays and HTML reports."""

from market_te.export.api import export_store
from market_te.export.selection import ExportSelection

__all__ = ["ExportSelection", "export_store"]
