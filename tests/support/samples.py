"""Northwind and AdventureWorks, loaded by ordinary T-SQL from their data files.

A folder holds schema.json and, per table, <schema>.<table>.jsonl.gz with one array per row.
"""

import gzip
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from tests.support.sqlserver import SqlServer, bracket, text

NAMES = {"northwind": "Northwind", "adventureworks": "AdventureWorks"}
_UNQUOTED = ("decimal", "money", "smallmoney", "varbinary", "image", "hierarchyid", "geography")
# The two computed columns that call hierarchyid's methods are stored as plain ones.
_FORMULAS = {
    "LineTotal": "ISNULL(OrderQty * UnitPrice, 0.00)",
    "StockedQty": "ISNULL(ReceivedQty - RejectedQty, 0.00)",
}


@dataclass(frozen=True)
class SampleColumn:
    name: str
    type: str
    nullable: bool
    alias: str | None = None
    identity: bool = False
    computed: bool = False

    @property
    def base(self) -> str:
        return self.type.partition("(")[0]

    def definition(self) -> str:
        if self.computed and self.name in _FORMULAS:
            return f"{bracket(self.name)} AS {_FORMULAS[self.name]}"
        declared = bracket(self.alias) if self.alias else self.type
        identity = " IDENTITY" if self.identity else ""
        return (
            f"{bracket(self.name)} {declared}{identity} {'NULL' if self.nullable else 'NOT NULL'}"
        )

    def literal(self, value: Any) -> str:
        if value is None:
            return "NULL"
        return text(value) if isinstance(value, str) and self.base not in _UNQUOTED else str(value)


@dataclass(frozen=True)
class SampleTable:
    schema: str
    table: str
    primary_key: tuple[str, ...]
    columns: tuple[SampleColumn, ...]
    path: Path

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def sql_name(self) -> str:
        return f"{bracket(self.schema)}.{bracket(self.table)}"

    @cached_property
    def rows(self) -> list[list[Any]]:
        """As in the file: decimals and style 121 times as text, bytes as 0x..., bit as 0 or 1."""
        with gzip.open(self.path, "rt", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    def statements(self) -> list[str]:
        definitions = ", ".join(column.definition() for column in self.columns)
        key = ", ".join(map(bracket, self.primary_key))
        given = [(n, c) for n, c in enumerate(self.columns) if c.name not in _FORMULAS]
        names = ", ".join(bracket(column.name) for _, column in given)
        values = [f"({', '.join(c.literal(row[n]) for n, c in given)})" for row in self.rows]
        inserts = [
            f"INSERT {self.sql_name} ({names}) VALUES {', '.join(values[start : start + 1000])}"
            for start in range(0, len(values), 1000)
        ]
        if any(column.identity for column in self.columns):
            switch = f"SET IDENTITY_INSERT {self.sql_name}"
            inserts = [f"{switch} ON", *inserts, f"{switch} OFF"]
        return [
            f"CREATE TABLE {self.sql_name} ({definitions}, PRIMARY KEY ({key}))",
            *inserts,
            f"ALTER TABLE {self.sql_name} ENABLE CHANGE_TRACKING",
        ]


@dataclass(frozen=True)
class Sample:
    database: str
    tables: tuple[SampleTable, ...]

    def table(self, name: str) -> SampleTable:
        return {table.name: table for table in self.tables}[name]


def read(name: str) -> tuple[SampleTable, ...]:
    """The tables of 'northwind' or 'adventureworks'. Skips the test where there are no files."""
    beside = Path(__file__).parents[3] / "shared" / "data"
    folder = Path(os.environ.get("DRIFT_SAMPLE_DATA") or beside, name.lower())
    if not (folder / "schema.json").is_file():
        pytest.skip(f"set DRIFT_SAMPLE_DATA to a folder that holds {name.lower()}/schema.json")
    return tuple(
        SampleTable(
            entry["schema"],
            entry["table"],
            tuple(entry["primary_key"]),
            tuple(SampleColumn(**column) for column in entry["columns"]),
            folder / f"{entry['schema']}.{entry['table']}.jsonl.gz",
        )
        for entry in json.loads((folder / "schema.json").read_text(encoding="utf-8"))
    )


def load(server: SqlServer, name: str, database: str | None = None) -> Sample:
    """Create the database, with Change Tracking on for every table."""
    tables = read(name)
    database = server.create_database(database or NAMES[name.lower()])
    aliases = {c.alias: c.type for table in tables for c in table.columns if c.alias}
    server.run(
        database,
        *(f"CREATE SCHEMA {bracket(s)}" for s in sorted({t.schema for t in tables} - {"dbo"})),
        *(f"CREATE TYPE {bracket(alias)} FROM {base}" for alias, base in aliases.items()),
        *(statement for table in tables for statement in table.statements()),
    )
    return Sample(database, tables)
