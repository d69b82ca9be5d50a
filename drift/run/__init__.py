"""One run, and the pipeline that each table goes through."""
