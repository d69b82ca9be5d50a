"""PostgreSQL's SQL text. Every name and every user's text goes through here."""

from collections.abc import Iterable
from dataclasses import dataclass


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))


def text(value: str) -> str:
    """The same under any standard_conforming_strings."""
    return "E'" + value.replace("\\", "\\\\").replace("'", "''") + "'"


@dataclass(frozen=True)
class Place:
    schema: str
    table: str

    @staticmethod
    def of(name: str) -> "Place":
        schema, _, table = name.partition(".")
        return Place(schema, table)

    def __str__(self) -> str:
        return f"{quoted(self.schema)}.{quoted(self.table)}"

    def beside(self, table: str) -> "Place":
        return Place(self.schema, table)
