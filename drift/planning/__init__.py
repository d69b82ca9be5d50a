"""Pure Python: which read a table needs and why, and which steps a batch needs."""
