"""SQL Server: its catalog, its types and the ways to read it."""
