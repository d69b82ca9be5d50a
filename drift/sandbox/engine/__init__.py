"""Runs statements against the store."""
