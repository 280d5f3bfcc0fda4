"""Sequential tests for changes in edges, in who leads or follows, and in connectedness."""
