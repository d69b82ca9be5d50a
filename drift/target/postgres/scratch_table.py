"""A scratch table, and the statements that bring its rows into a target.

In these statements, `s` is the scratch table and `t` is the target.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from psycopg import errors
from psycopg.sql import NULL, SQL, Composable, Identifier

from drift.codes import Code
from drift.errors import TableError
from drift.schema.columns import AUDIT, DELETED_AT, OP, POSITION, VALID_TO, Field
from drift.target.postgres.names import TableName, column_list
from drift.target.postgres.records import StoredTable
from drift.target.postgres.server import Connection
from drift.target.postgres.transfer import numbered_column
from drift.target.postgres.types import StoredColumn, cast, postgres_type
from drift.words import counted

_TRUE = SQL("true")


def require_exact(
    db: Connection, table: Composable, value: Composable, column: StoredColumn, type_: str
) -> None:
    """Raises if the column would change a value, since PostgreSQL silently rounds, pads and cuts.

    `value` is of the type `type_`, and is checked for each row of `table`.
    """
    stored = cast(value, column.declared)
    if column.has_text_copy:
        is_changed = SQL("({} IS NULL) <> ({} IS NULL)").format(stored, value)
    else:
        read_back = cast(column.to_lake_type(stored), type_)
        is_changed = SQL("{} IS DISTINCT FROM {}").format(read_back, value)
    try:
        query = SQL("SELECT count(*) FILTER (WHERE {}) FROM {}").format(is_changed, table)
        ((count,),) = db.execute(query)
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
class ScratchTable:
    db: Connection
    name: TableName
    fields: Sequence[Field]  # what its numbered columns stand for
    target_name: TableName
    target: StoredTable

    def value(self, name: str) -> Identifier:
        return Identifier("s", self._own_column(name))

    def _own_column(self, name: str) -> str:
        return numbered_column([field.name for field in self.fields].index(name))

    def target_column(self, name: str) -> StoredColumn:
        if not (column := self.target.column(name)):
            raise TableError(
                f"The target has no column {name} any more. Run the sync again.",
                Code.PASSING_FAILURE,
            )
        return column

    def has_value(self, name: str) -> bool:
        return self._has_row(SQL("{} IS NOT NULL").format(self.value(name)))

    def writes_null(self, names: Collection[str]) -> bool:
        """Whether a merge would put a NULL into one of these columns."""
        return bool(names) and self._has_row(
            SQL("{} IN ('insert', 'update', 'upsert') AND ({})").format(
                self.value(OP),
                SQL(" OR ").join(SQL("{} IS NULL").format(self.value(name)) for name in names),
            )
        )

    def _has_row(self, condition: Composable) -> bool:
        query = SQL("SELECT FROM {} s WHERE {} LIMIT 1").format(self.name, condition)
        return bool(self.db.execute(query).rowcount)

    def check(self, names: Collection[str]) -> None:
        """Raises unless the target's columns hold these fields exactly."""
        table = SQL("{} s").format(self.name)
        for field in self.fields:
            if field.name in names and (type_ := postgres_type(field.type)):
                column = self.target_column(field.name)
                if column.declared != type_:
                    require_exact(self.db, table, self.value(field.name), column, type_)

    def _assignments(self, names: Collection[str]) -> dict[str, Composable]:
        values: dict[str, Composable] = {}
        for name in names:
            if not (column := self.target_column(name)).is_generated:
                values |= column.assignments(self.value(name))
        return values

    def insert(self, names: Collection[str], condition: Composable = _TRUE) -> int:
        """The columns that are not named get their defaults."""
        values = self._assignments(names)
        return self._run(
            "INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE "
            "SELECT {values} FROM {scratch} s WHERE {condition}",
            columns=column_list(values),
            values=SQL(", ").join(values.values()),
            condition=condition,
        )

    def merge(
        self, names: Sequence[str], key: dict[str, str], operations: Collection[str]
    ) -> dict[str, int]:
        """`key` maps each column of the key to the field that has the target's value for it."""
        # With no statistics, the planner would scan the target rather than use its key.
        self._run("ANALYZE {scratch} ({column})", column=Identifier(self._own_column(OP)))
        matches = (self._matches(name, self.value(field)) for name, field in key.items())
        has_end = self.target.column(VALID_TO)
        valid_to, deleted_at = Identifier("t", VALID_TO), Identifier("t", DELETED_AT)
        terms: dict[str, Composable] = {
            "op": self.value(OP),
            "same_key": SQL(" AND ").join(matches),
            "is_current": SQL("{} IS NULL").format(valid_to) if has_end else _TRUE,
        }
        audit, counts = {name: self.value(name) for name in AUDIT if name in names}, {}
        if {"delete", "purge"} & set(operations):
            counts["delete"] = self._run(
                "DELETE FROM {target} t USING {scratch} s "
                "WHERE {op} IN ('delete', 'purge') AND {same_key}",
                **terms,
            )
        if "mark" in operations:
            counts["mark"] = self._update(
                {DELETED_AT: SQL("now()"), **audit},
                SQL("{op} = 'mark' AND {deleted_at} IS NULL AND {same_key}").format(
                    deleted_at=deleted_at, **terms
                ),
            )
        if {"end", "supersede"} & set(operations):
            self._update(
                {name: self.value(name) for name in (VALID_TO, POSITION)} | audit,
                SQL(
                    "{op} IN ('end', 'supersede') AND {same_key} "
                    "AND ({is_current} OR {valid_to} > {end})"
                ).format(valid_to=valid_to, end=self.value(VALID_TO), **terms),
            )
        # Inserts come before updates, since an update may change how a key is spelt.
        if {"insert", "upsert"} & set(operations):
            is_new = SQL(
                "{op} = 'upsert' AND NOT EXISTS (SELECT FROM {target} t WHERE {same_key})"
            ).format(target=self.target_name, **terms)
            counts["insert"] = self.insert(names, is_new) if "upsert" in operations else 0
            counts["insert"] += self.insert(names, SQL("{op} = 'insert'").format(**terms))
        if {"update", "upsert"} & set(operations):
            values = self._assignments(names)
            differs = [
                SQL("{} IS DISTINCT FROM {}").format(self.target_column(n).read("t"), self.value(n))
                for n in names
                if n not in AUDIT
            ]
            if self.target.column(DELETED_AT):
                values[DELETED_AT] = NULL
                differs.append(SQL("{} IS NOT NULL").format(deleted_at))
            counts["update"] = self._update(
                values,
                SQL(
                    "{op} IN ('update', 'upsert') AND {same_key} AND {is_current} "
                    "AND ({op} = 'update' OR {differs})"
                ).format(differs=SQL(" OR ").join(differs), **terms),
            )
        return {operation: count for operation, count in counts.items() if count}

    def _matches(self, name: str, value: Composable) -> Composable:
        column = self.target_column(name)
        stored = Identifier("t", column.name)
        is_equal = SQL("{} = {}").format(stored, cast(value, column.declared))
        # Matching NULLs rules out a hash join, so it is done only when there are some.
        if column.is_required or not self._has_row(SQL("{} IS NULL").format(value)):
            return is_equal
        return SQL("({} OR {} IS NULL AND {} IS NULL)").format(is_equal, stored, value)

    def _update(self, values: Mapping[str, Composable], condition: Composable) -> int:
        pairs = (SQL("{} = {}").format(Identifier(name), value) for name, value in values.items())
        return self._run(
            "UPDATE {target} t SET {pairs} FROM {scratch} s WHERE {condition}",
            pairs=SQL(", ").join(pairs),
            condition=condition,
        )

    def _run(self, template: str, **parts: Composable) -> int:
        """Fills in `{target}` and `{scratch}` too. Returns the number of rows written."""
        statement = SQL(template).format(target=self.target_name, scratch=self.name, **parts)
        return self.db.execute(statement).rowcount
