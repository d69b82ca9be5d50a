"""Databases, their rows and their change history."""
