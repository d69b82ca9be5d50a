"""Brings what format versions 1 and 2 stored up to this one. No other package knows them."""
