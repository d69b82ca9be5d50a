"""A small stand-in for SQL Server that real drivers can connect to."""

from drift.sandbox.server import Sandbox

__all__ = ["Sandbox"]
