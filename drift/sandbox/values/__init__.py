"""Types, collations and conversions."""
