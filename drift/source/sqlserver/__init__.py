"""SQL Server as a source: connections, the catalog and its cache, types, readers."""
