"""An Iceberg table's partitioning and sort order, which a replace forgets unless told again."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from drift.spark.sql import quote
from drift.target.spark_table import partition_column

_SORT_TERM = re.compile(r"(.+?) ((?:ASC|DESC) NULLS (?:FIRST|LAST))(?:, |$)", re.DOTALL)
_TRANSFORM = re.compile(r"(\w+)\((?:(\d+), )?(.+?)(?:, (\d+))?\)", re.DOTALL)
_WRITABLE = ("", "bucket", "years", "months", "days", "hours")


@dataclass(frozen=True)
class Term:
    column: str
    transform: str = ""
    width: int | None = None
    direction: str = ""

    @property
    def sql(self) -> str:
        value = quote(self.column)
        if self.transform:
            value = f"{self.transform}({f'{self.width}, ' if self.width else ''}{value})"
        return f"{value} {self.direction}".strip()

    @property
    def can_partition(self) -> bool:
        """Whether Spark's DataFrame writer has the transform."""
        return self.transform in _WRITABLE

    def as_partition(self) -> Column:
        column = partition_column(self.column)
        if not self.transform:
            return column
        functions: Any = getattr(F, "partitioning", F)  # where Spark 4 has them
        arguments = (self.width, column) if self.width else (column,)
        transformed: Column = getattr(functions, self.transform)(*arguments)
        return transformed


@dataclass(frozen=True)
class Layout:
    partitions: tuple[Term, ...] = ()
    order: tuple[Term, ...] = ()

    @staticmethod
    def parse(
        description: Sequence[Sequence[Any]], sort_order: str, columns: Collection[str]
    ) -> "Layout":
        """From the rows of DESCRIBE TABLE, and the `sort-order` property."""
        partitions, section = [], ""
        for name, text, *_ in description[len(columns) :]:
            if name in ("# Partition Information", "# Partitioning", "# Metadata Columns", ""):
                section = name
            elif section == "# Partitioning" and name.startswith("Part "):
                partitions.append(_term(text, columns))
            elif section == "# Partition Information" and name != "# col_name":
                partitions.append(_term(name, columns))
        order = [
            replace(_term(text, columns), direction=direction)
            for text, direction in _SORT_TERM.findall(sort_order)
        ]
        return Layout(tuple(partitions), tuple(order))

    @staticmethod
    def from_json(text: str) -> "Layout":
        return Layout(*(tuple(Term(*term) for term in terms) for terms in json.loads(text)))

    def to_json(self) -> str:
        return json.dumps(astuple(self))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(term.column for term in (*self.partitions, *self.order)))

    def renamed(self, names: Mapping[str, str]) -> "Layout":
        def follow(terms: Sequence[Term]) -> tuple[Term, ...]:
            return tuple(replace(term, column=names[term.column]) for term in terms)

        return Layout(follow(self.partitions), follow(self.order))


def _term(text: str, columns: Collection[str]) -> Term:
    if text in columns or not (call := _TRANSFORM.fullmatch(text)):
        return Term(_unquoted(text, columns))
    width = call[2] or call[4]
    return Term(_unquoted(call[3], columns), call[1], int(width) if width else None)


def _unquoted(text: str, columns: Collection[str]) -> str:
    return next((name for name in columns if quote(name) == text), text)
