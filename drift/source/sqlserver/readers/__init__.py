"""The ways to find a table's changes."""
