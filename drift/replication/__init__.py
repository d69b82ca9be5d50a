"""One table in one run. Start with replicate.py."""
