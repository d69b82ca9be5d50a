"""The statements that bring the rows of a scratch table into a target."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from psycopg import errors

from drift.codes import Code
from drift.errors import TableError
from drift.schema.columns import AUDIT, DELETED_AT, OP, POSITION, VALID_TO, Field
from drift.target.postgres.records import Stored
from drift.target.postgres.server import Connection
from drift.target.postgres.sql import Place, listed, quoted
from drift.target.postgres.transfer import sent
from drift.target.postgres.types import StoredColumn, postgres_type
from drift.words import counted


def require_exact(db: Connection, rows: str, value: str, column: StoredColumn, type_: str) -> None:
    """PostgreSQL rounds, pads and cuts on assignment. `rows` is SQL from FROM on."""
    cast = f"{value}::{column.declared}"
    back = f"({column.read_value(cast)})::{type_}"
    is_changed = f"({cast} IS NULL) <> ({value} IS NULL)"
    is_changed = is_changed if column.has_spelling else f"{back} IS DISTINCT FROM {value}"
    try:
        ((count,),) = db.execute(f"SELECT count(*) FILTER (WHERE {is_changed}) {rows}")
        problem = f"{counted(count, 'value')} of {column.name} would change as {column.declared}"
    except (errors.DataError, errors.CheckViolation):
        count, problem = 1, f"{column.name} has a value that is no {column.declared}"
    if count:
        raise TableError(
            f"{problem}. No row was written. Correct the values, or the column's entry in "
            f"type_overrides. If it has none, change the column to {type_} in the target.",
            Code.VALUES_DO_NOT_FIT,
        )


@dataclass(frozen=True)
class Incoming:
    """A scratch table, with the fields that its numbered columns stand for."""

    db: Connection
    place: Place
    table: Stored
    scratch: Place
    fields: Sequence[Field]

    def value(self, name: str) -> str:
        return f"s.{sent([field.name for field in self.fields].index(name))}"

    def column(self, name: str) -> StoredColumn:
        if not (column := self.table.column(name)):
            raise TableError(
                f"The target has no column {name} any more. Run the sync again.",
                Code.PASSING_FAILURE,
            )
        return column

    def has_any(self, condition: str) -> bool:
        return bool(
            self.db.execute(f"SELECT FROM {self.scratch} s WHERE {condition} LIMIT 1").rowcount
        )

    def check(self, names: Collection[str]) -> None:
        for field in self.fields:
            type_ = postgres_type(field.type)
            if (
                field.name in names
                and type_
                and (column := self.column(field.name)).declared != type_
            ):
                require_exact(
                    self.db, f"FROM {self.scratch} s", self.value(field.name), column, type_
                )

    def assignments(self, names: Collection[str]) -> dict[str, str]:
        columns = ((self.column(name), self.value(name)) for name in names)
        written = (c.assignments(value) for c, value in columns if not c.is_generated)
        return {name: value for each in written for name, value in each.items()}

    def insert(self, names: Collection[str], condition: str = "true") -> int:
        """The columns that are not named get their defaults."""
        values = self.assignments(names)
        return self.db.execute(
            f"INSERT INTO {self.place} ({listed(values)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {', '.join(values.values())} FROM {self.scratch} s WHERE {condition}"
        ).rowcount

    def merge(
        self, names: Sequence[str], key: dict[str, str], operations: Collection[str]
    ) -> dict[str, int]:
        """`key` has, for each column of the key, the field with the value that the target has."""
        # With no statistics, the planner would scan the target rather than use its key.
        self.db.execute(f"ANALYZE {self.scratch} ({self.value(OP)[2:]})")
        op, target, is_marking = self.value(OP), f"{self.place} t", self.table.column(DELETED_AT)
        same = " AND ".join(self._is_same(name, self.value(field)) for name, field in key.items())
        is_current = f"t.{VALID_TO} IS NULL" if self.table.column(VALID_TO) else "true"
        audit, counts = "".join(f", {n} = {self.value(n)}" for n in AUDIT if n in names), {}
        if {"delete", "purge"} & set(operations):
            counts["delete"] = self.db.execute(
                f"DELETE FROM {target} USING {self.scratch} s "
                f"WHERE {op} IN ('delete', 'purge') AND {same}"
            ).rowcount
        if "mark" in operations:
            counts["mark"] = self.db.execute(
                f"UPDATE {target} SET {DELETED_AT} = now(){audit} FROM {self.scratch} s "
                f"WHERE {op} = 'mark' AND t.{DELETED_AT} IS NULL AND {same}"
            ).rowcount
        if {"end", "supersede"} & set(operations):
            ending = ", ".join(f"{name} = {self.value(name)}" for name in (VALID_TO, POSITION))
            self.db.execute(
                f"UPDATE {target} SET {ending}{audit} FROM {self.scratch} s "
                f"WHERE {op} IN ('end', 'supersede') AND {same} "
                f"AND ({is_current} OR t.{VALID_TO} > {self.value(VALID_TO)})"
            )
        # Before the updates, which may respell the keys that are looked for here.
        if {"insert", "upsert"} & set(operations):
            is_new = f"{op} = 'upsert' AND NOT EXISTS (SELECT FROM {target} WHERE {same})"
            counts["insert"] = self.insert(names, is_new) if "upsert" in operations else 0
            counts["insert"] += self.insert(names, f"{op} = 'insert'")
        if {"update", "upsert"} & set(operations):
            values = self.assignments(names) | ({DELETED_AT: "NULL"} if is_marking else {})
            differs = [
                f"{self.column(n).read('t')} IS DISTINCT FROM {self.value(n)}"
                for n in names
                if n not in AUDIT
            ]
            differs += [f"t.{DELETED_AT} IS NOT NULL"] if is_marking else []
            counts["update"] = self.db.execute(
                f"UPDATE {target} SET {', '.join(f'{quoted(n)} = {v}' for n, v in values.items())} "
                f"FROM {self.scratch} s WHERE {op} IN ('update', 'upsert') AND {same} "
                f"AND {is_current} AND ({op} = 'update' OR {' OR '.join(differs)})"
            ).rowcount
        return {operation: count for operation, count in counts.items() if count}

    def _is_same(self, name: str, value: str) -> str:
        column = self.column(name)
        stored = f"t.{quoted(column.name)}"
        is_equal = f"{stored} = {value}::{column.declared}"
        # Only where it is needed, since it rules out a hash join.
        if column.is_required or not self.has_any(f"{value} IS NULL"):
            return is_equal
        return f"({is_equal} OR {stored} IS NULL AND {value} IS NULL)"
