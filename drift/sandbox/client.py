"""Runs T-SQL through pymssql, on the sandbox or on SQL Server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import pymssql


class Connection:
    """Each statement commits by itself, unless one has said BEGIN TRANSACTION."""

    def __init__(self, cursor: Any) -> None:
        self._cursor = cursor

    def run(self, *statements: str) -> None:
        for statement in statements:
            self._cursor.execute(statement)
            # An error in a later statement of the batch comes only with its results.
            while self._cursor.nextset():
                pass

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        self._cursor.execute(sql)
        return list(self._cursor.fetchall())


@dataclass(frozen=True)
class Client:
    host: str
    port: int
    user: str
    password: str = field(repr=False)

    @contextmanager
    def connect(self, db: str) -> Iterator[Connection]:
        """A transaction that is still open at the end is rolled back."""
        with pymssql.connect(
            self.host,
            self.user,
            self.password,
            port=str(self.port),
            appname="drift.sandbox.client",
            tds_version="7.4",
            autocommit=True,
        ) as raw:
            connection = Connection(raw.cursor())
            # pymssql's own way to choose a database mishandles some names.
            connection.run(f"USE [{db.replace(']', ']]')}]")
            try:
                yield connection
            finally:
                with suppress(pymssql.Error):
                    connection.run("IF @@TRANCOUNT > 0 ROLLBACK")

    def run(self, db: str, *statements: str) -> None:
        with self.connect(db) as connection:
            connection.run(*statements)

    def rows(self, db: str, sql: str) -> list[tuple[Any, ...]]:
        with self.connect(db) as connection:
            return connection.rows(sql)
