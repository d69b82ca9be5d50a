"""Columns, verdicts and plans. Pure Python: deciding needs no JVM."""
