"""Task execution behind one `Executor` interface: inline, on threads, on processes or on Dask.

`selection.select_executor` is the only function that chooses among them.
"""
