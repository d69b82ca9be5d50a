"""The reads of many small tables in one statement, and the check that they can be trusted.

A table whose rows need a second look, for whatever reason, is left out of the answer. It then
reads on its own, which has the retries and the messages.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql.pandas.types import from_arrow_type

from drift.codes import Code
from drift.errors import DriftError, TableError
from drift.planning.groups import MOST_ROWS, Demand
from drift.schema.columns import Column
from drift.schema.declared import DECIMALS, INTEGERS, MONEY, SqlType
from drift.schema.lake_types import TEMPORAL
from drift.source.sqlserver.catalog import (
    Entry,
    by_table,
    columns_of,
    list_tables,
    listing,
    source_columns,
    within,
)
from drift.source.sqlserver.clock import CLOCK
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.database import DatabaseFacts
from drift.source.sqlserver.locks import in_halves
from drift.source.sqlserver.questions import Answers, Question, ask_together
from drift.source.sqlserver.readers.base import Query
from drift.source.sqlserver.table import Digests, Fetched, SourceTable, TableRead
from drift.source.sqlserver.types import arrives_as, encode
from drift.source.sqlserver.union import Branch, Union, places
from drift.state.digests import digest_of

_LONGEST_VALUE = 16_384  # bytes
_FIXED_SIZE = INTEGERS | DECIMALS | MONEY | TEMPORAL | {"bit", "real", "float", "uniqueidentifier"}
_FIXED_SIZE |= {"rowversion"}
_VARYING = {
    **dict.fromkeys(("char", "varchar"), "varchar"),
    **dict.fromkeys(("nchar", "nvarchar"), "nvarchar"),
    **dict.fromkeys(("binary", "varbinary"), "varbinary"),
}
_LONGEST = {"varchar": 8000, "nvarchar": 4000, "varbinary": 8000}
_IS_TOO_LONG, _IS_RESENT = -2, -1  # where a row has its two flags


@dataclass(frozen=True, eq=False)
class Member:
    """One table's read, as a part of a group."""

    table: SourceTable
    read: TableRead
    rows: int  # as counted a moment ago
    resent: str | None  # T-SQL, as `Reader.resent_rows` gives it

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.table.shape(self.read.columns).columns

    @cached_property
    def demand(self) -> Demand:
        reader, kinds = self.table.reader, (kind for kind, _ in self.values(self.read.queries[0]))
        size = sum(_most_bytes(c.declared) or _LONGEST_VALUE for c in self.columns if c.declared)
        route = reader.connection, reader.uses_snapshot
        return Demand(route, self.rows, size, frozenset(places(kinds)))

    def values(self, query: Query) -> list[tuple[Hashable, str]]:
        """The table's columns, then the reader's own, and then two flags.

        Those tell whether a value was too long, and whether the row will be sent again.
        """
        values, too_long = list[tuple[Hashable, str]](), list[str]()
        for column in self.columns:
            assert column.declared
            value = query.values.get(column.name)
            value = _sent(value, column.declared) if value else "NULL"
            if column.name in query.values and not _most_bytes(column.declared):
                too_long.append(f"DATALENGTH({value}) > {_LONGEST_VALUE}")
                value = f"CASE WHEN DATALENGTH({value}) <= {_LONGEST_VALUE} THEN {value} END"
            values.append((_kind(column.declared, self), value))
        values += [((self.table.reader.name, name), value) for name, value in query.own.items()]
        flags = (" OR ".join(too_long), self.resent)
        return values + [("flag", f"CASE WHEN {f} THEN 1 ELSE 0 END" if f else "0") for f in flags]


def _sent(value: str, declared: SqlType) -> str:
    """Text and bytes get a varying type, or a UNION would pad one table's to another's length."""
    if not (varying := _VARYING.get(declared.name)):
        return encode(value, declared)
    return f"CONVERT({varying}({_LONGEST[varying] if _most_bytes(declared) else 'max'}), {value})"


def _kind(declared: SqlType, member: Member) -> Hashable:
    """Values of one kind meet in a UNION with no conversion and no clash of collations."""
    if declared.name in TEMPORAL:
        return "time as text"
    if varying := _VARYING.get(declared.name):
        return varying, declared.collation, bool(_most_bytes(declared))
    return declared if declared.name in _FIXED_SIZE else (member, declared)


def _most_bytes(declared: SqlType) -> int | None:
    """None where a value can be of any length."""
    if declared.name in _FIXED_SIZE:
        return 40
    length = declared.length or 0
    return 2 * length if declared.name in _VARYING and length > 0 else None


Statement = Mapping[Member, pa.Table]  # what one statement has brought, with each one's `values`


def read_group(members: Sequence[Member]) -> list[Statement]:
    """It takes one statement, unless that fails."""
    found: list[Statement] = []

    def read(some: Sequence[Member], lock_wait: int) -> None:
        union = Union(list(_branches(some)), lambda kind, number: f"c{number}")
        reader = some[0].table.reader
        # Writers have gone on since the rows were counted.
        most = 2 * sum(each.rows for each in some) + MOST_ROWS
        rows = reader.connection.table(
            union.sql, lock_wait=lock_wait, snapshot=reader.uses_snapshot, most=most
        )
        parts = {member: union.rows_of(part, rows) for part, member in enumerate(some)}
        if len(rows) == most or not all(map(_arrives_as_declared, parts, parts.values())):
            raise TableError("A table has changed since it was looked at.", Code.PASSING_FAILURE)
        found.append(parts)

    in_halves(members, read)
    return found


def _branches(members: Sequence[Member]) -> Iterator[Branch]:
    for part, member in enumerate(members):
        yield from (Branch(part, member.values(each), each.rest) for each in member.read.queries)


def _arrives_as_declared(member: Member, rows: pa.Table) -> bool:
    types = (from_arrow_type(each.type).simpleString() for each in rows.schema)
    return all(
        column.declared and type_ in arrives_as(column.declared)
        for column, type_ in zip(member.columns, types, strict=False)
    )


def _needs_no_second_look(member: Member, rows: pa.Table) -> bool:
    """False if a value is too long, may be a lone surrogate, or is a time that may be refused."""
    doubts = [pc.equal(rows.columns[_IS_TOO_LONG], 1)]
    key = {column.name for column in member.table.selection.key}
    for column, values in zip(member.columns, rows.columns, strict=False):
        if column.type in ("date", "timestamp_ntz"):
            seventh = "0?" if column.name in key and not column.keeps_digit else r"\d?"
            time = rf"^\d{{4}}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{{1,6}}{seventh})?)?$"
            doubts.append(pc.invert(pc.match_substring_regex(values, time)))
        elif column.type == "string":
            doubts.append(pc.match_substring(values, "\ufffd"))
    return not any(pc.any(each).as_py() for each in doubts)


def confirm(statements: Sequence[Statement]) -> dict[Member, Fetched]:
    """The rows of the statements whose tables, columns, types and masks have not changed.

    A new type in one table can convert the values of any other that shares its column. Each
    table's reader then looks in the same answers for changes that were cleaned up.
    """
    databases: dict[Connection, list[Statement]] = defaultdict(list)
    for statement in statements:
        databases[next(iter(statement)).table.reader.connection].append(statement)
    asked = {Answers(connection): each for connection, each in databases.items()}
    ask_together({answers: list(_questions(each)) for answers, each in asked.items()})
    return {member: fetched for pair in asked.items() for member, fetched in _confirmed(*pair)}


def _questions(statements: Sequence[Statement]) -> Iterator[Question]:
    entries = _entries(statements)
    yield from (listing(within("t.object_id", entries)), columns_of(entries))
    for reader in (member.table.reader for each in statements for member in each):
        yield from reader.confirm_questions()
        yield from [CLOCK] if reader.settings.write == "history" else ()


def _confirmed(
    answers: Answers, statements: Sequence[Statement]
) -> Iterator[tuple[Member, Fetched]]:
    entries = _entries(statements)
    try:
        listed = list_tables(answers, within("t.object_id", entries), lock_wait=0)
        columns = by_table(answers.rows(columns_of(entries), lock_wait=0))
    except DriftError:
        return
    now = {(replace(e, size=0), source_columns(columns[e.object_id])) for e in listed}
    after = next(iter(statements[0])).table.reader.database.later(answers, entries)
    for statement in statements:
        before = (member.table.reader.definition for member in statement)
        if {(replace(each.entry, size=0), each.columns) for each in before} <= now:
            for member, rows in statement.items():
                if _needs_no_second_look(member, rows):
                    yield member, _fetched(member, rows, after)


def _fetched(member: Member, rows: pa.Table, after: DatabaseFacts) -> Fetched:
    sent = rows.select(range(len(rows.schema) - 2))
    if not member.resent:
        return Fetched(member.read, sent, after)
    digests = [digest_of(*row.values()) for row in sent.to_pylist()]
    again = compress(digests, rows.columns[_IS_RESENT].to_pylist())
    # Sorted, so that the order in which the rows came does not matter.
    both = Digests(digest_of(sorted(digests)), digest_of(sorted(again)))
    return Fetched(member.read, sent, after, both)


def _entries(statements: Sequence[Statement]) -> list[Entry]:
    return list(dict.fromkeys(member.table.entry for each in statements for member in each))
