"""The row-level change and undo that SQL engines with transactions share."""
