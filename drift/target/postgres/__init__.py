"""PostgreSQL: rows go through Spark's JDBC, and statements through psycopg."""
