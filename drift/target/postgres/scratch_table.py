"""A scratch table, and the statements that bring its rows into a target.

In these statements, `s` is the scratch table and `t` is the target.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from psycopg import errors
from psycopg.sql import SQL, Composable, Identifier, Literal

from drift.codes import Code
from drift.config.stored_names import far_future
from drift.errors import TableError
from drift.rows.replacement import IS_NEW
from drift.schema.columns import DATABASE, OP, Field, named
from drift.target.postgres.dependents import (
    changed_in_targets,
    has_actions,
    referenced_columns,
    triggers,
)
from drift.target.postgres.names import TableName, column_list
from drift.target.postgres.records import StoredTable
from drift.target.postgres.server import Connection
from drift.target.postgres.transfer import numbered_column
from drift.target.postgres.types import UUID, StoredColumn, cast, postgres_type, shortest_time
from drift.target.writes import OwnNames
from drift.words import counted

_TRUE: Composable = SQL("true")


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
        sides = map(shortest_time, (read_back, value)) if column.has_time_digits else None
        is_changed = SQL("{} IS DISTINCT FROM {}").format(*sides or (read_back, value))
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
    own: OwnNames = field(default_factory=OwnNames)
    foreign: Collection[str] = ()  # a user's columns, which that user's triggers may fill

    @cached_property
    def _defaulted(self) -> list[str]:
        """The user's columns whose values new rows leave to the target."""
        tells_new_rows = named(self.fields, IS_NEW)
        return [n for n in self.foreign if tells_new_rows and self.target_column(n).has_default]

    def value(self, name: str) -> Identifier:
        return Identifier("s", self._own_column(name))

    def _own_column(self, name: str) -> str:
        return numbered_column(self.fields.index(named(self.fields, name)))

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
        for each in self.fields:
            if each.name in names and (type_ := postgres_type(each.type)):
                column = self.target_column(each.name)
                if column.declared != type_:
                    require_exact(self.db, table, self.value(each.name), column, type_)

    def _assignments(self, names: Collection[str]) -> dict[str, Composable]:
        values: dict[str, Composable] = {}
        for name in names:
            if not (column := self.target_column(name)).is_generated:
                values |= column.assignments(self.value(name))
        return values

    def append(self, names: Collection[str]) -> None:
        """The columns that are not named get their defaults."""
        self._fill(names, _TRUE)
        self._require_stored([name for name in names if name not in self.foreign], _TRUE)

    def replace(self, names: Collection[str], *, databases: Sequence[str] = ()) -> None:
        """Makes the target's rows equal to these; in a combined target, those of `databases`.

        A row that is there already stays, since a delete would reach the rows that refer to it.
        """
        is_stored, is_given = _TRUE, _TRUE
        if databases:
            is_stored = SQL("{} = ANY ({})").format(Identifier("t", DATABASE), list(databases))
            is_given = SQL("{} = 'insert'").format(self.value(OP))

        def unpaired(by: Collection[str]) -> tuple[Composable, Composable]:
            stored, given = self._as_text(by)
            old = _places("t", self.target_name, stored, is_stored)
            new = _places("s", self.name, given, is_given, is_new=self._is_new)
            return _exceeds("t", old, new), _exceeds("s", new, old)

        compared = [name for name in names if name not in self._defaulted]
        for columns in referenced_columns(self.db, self.target_name):
            if set(columns) <= {self.target_column(name).name for name in names}:
                same = (self._is_equal(name, self.value(name)) for name in columns)
                differs = SQL("{} <> {}").format(*self._as_text(compared))
                condition = SQL(" AND ").join((is_stored, is_given, *same, differs))
                self._update(self._assignments(compared), condition)
        is_surplus, is_lacking = unpaired(compared)
        self._change("DELETE FROM {target} t WHERE {condition}", condition=is_surplus)
        self._fill(names, is_lacking)
        is_surplus, is_lacking = unpaired([name for name in names if name not in self.foreign])
        self._require_none("SELECT FROM {target} t WHERE {condition}", condition=is_surplus)
        self._require_none("SELECT FROM {scratch} s WHERE {condition}", condition=is_lacking)

    def merge(
        self, names: Sequence[str], key: dict[str, str], operations: Collection[str]
    ) -> dict[str, int]:
        """`key` maps each column of the key to the field that has the target's value for it."""
        # With no statistics, the planner would scan the target rather than use its key.
        self._run("ANALYZE {scratch} ({column})", column=Identifier(self._own_column(OP)))
        same_key, counts = self._same_key(key), {}
        # In this order, a unique value that a row gives up is free before a new row takes it.
        if {"delete", "purge"} & set(operations):
            counts["delete"] = self._delete(same_key)
        if {"mark", "end", "supersede"} & set(operations):
            counts["mark"] = self._retire(names, same_key, operations)
        if {"update", "upsert"} & set(operations):
            counts["update"] = self._overwrite(names, same_key)
        if {"insert", "update", "upsert"} & set(operations):
            # An update may have changed how a key is spelt.
            new_key = self._same_key({name: name for name in key})
            counts["insert"] = self._add(names, new_key, operations)
            is_written = SQL("{} IN ('insert', 'update', 'upsert')").format(self.value(OP))
            self._require_stored(names, is_written, new_key)
        return {operation: count for operation, count in counts.items() if count}

    # The parts of a merge

    def _delete(self, same_key: Composable) -> int:
        condition = SQL("{} IN ('delete', 'purge') AND {}").format(self.value(OP), same_key)
        count = self._change("DELETE FROM {target} t USING {scratch} s WHERE {c}", c=condition)
        self._require_none("SELECT FROM {target} t, {scratch} s WHERE {c}", c=condition)
        return count

    def _retire(
        self, names: Sequence[str], same_key: Composable, operations: Collection[str]
    ) -> int:
        """Marks rows and ends versions, whose values stay. Returns how many it has marked."""
        op, own = self.value(OP), self.own
        retiring = self._assignments([name for name in names if name in own.retiring])
        is_retired = SQL("{} IN ('mark', 'end', 'supersede') AND {}").format(op, same_key)
        values = [name for name in names if name not in own.retiring]
        before, marked, conditions = self._checksum(values, is_retired), 0, []
        if "mark" in operations:
            is_flag = self.target_column(own.mark).type == "boolean"
            is_live = SQL("{} IS NOT TRUE" if is_flag else "{} IS NULL")
            is_due = SQL("{} = 'mark' AND {}").format(op, is_live.format(Identifier("t", own.mark)))
            conditions.append(SQL("{} AND {}").format(is_due, same_key))
            marked = self._update(retiring, conditions[-1])
        if {"end", "supersede"} & set(operations):
            is_due = SQL("{0} IN ('end', 'supersede') AND ({1} IS NULL OR {1} > {2})").format(
                op, Identifier("t", own.end), self.value(own.end)
            )
            conditions.append(SQL("{} AND {}").format(is_due, same_key))
            self._update(retiring, conditions[-1])
        for condition in conditions:
            self._require_none("SELECT FROM {target} t, {scratch} s WHERE {c}", c=condition)
        if self._checksum(values, is_retired) != before:
            raise self._altered()
        return marked

    def _overwrite(self, names: Sequence[str], same_key: Composable) -> int:
        values, differs = self._assignments(names), SQL("{} <> {}").format(*self._as_text(names))
        is_current = SQL("({0} IS NULL OR {0} >= {1})").format(
            Identifier("t", self.own.end), Literal(str(far_future().date()))
        )
        return self._update(
            values,
            SQL("{0} IN ('update', 'upsert') AND {1} AND {2} AND ({0} = 'update' OR {3})").format(
                self.value(OP),
                same_key,
                is_current if self.target.column(self.own.end) else _TRUE,
                differs,
            ),
        )

    def _add(self, names: Sequence[str], same_key: Composable, operations: Collection[str]) -> int:
        op, count = self.value(OP), 0
        if "upsert" in operations:
            is_new = SQL("{} = 'upsert' AND NOT EXISTS (SELECT FROM {} t WHERE {})")
            count += self._insert(names, is_new.format(op, self.target_name, same_key))
        if {"insert", "upsert"} & set(operations):
            count += self._insert(names, SQL("{} = 'insert'").format(op))
        return count

    # Comparing

    def _same_key(self, key: Mapping[str, str]) -> Composable:
        return SQL(" AND ").join(self._matches(n, self.value(own)) for n, own in key.items())

    def _matches(self, name: str, value: Composable) -> Composable:
        column, is_equal = self.target_column(name), self._is_equal(name, value)
        if column.type == "string" and column.declared != UUID:
            # The column's type or collation may hold two different texts equal.
            is_equal = SQL('{} AND {} COLLATE "C" = {}').format(is_equal, column.read("t"), value)
        # Matching NULLs rules out a hash join, so it is done only when there are some.
        if column.is_required or not self._has_row(SQL("{} IS NULL").format(value)):
            return is_equal
        stored = Identifier("t", column.name)
        return SQL("({} OR {} IS NULL AND {} IS NULL)").format(is_equal, stored, value)

    def _is_equal(self, name: str, value: Composable) -> Composable:
        column = self.target_column(name)
        return SQL("{} = {}").format(Identifier("t", column.name), cast(value, column.declared))

    def _as_text(self, names: Collection[str]) -> tuple[Composable, Composable]:
        """A stored row and a given one, in a form that no collation of a column bears on."""
        columns = {n: self.target_column(n) for n in names if n not in self.own.audit}
        columns = {name: column for name, column in columns.items() if not column.is_generated}
        row = SQL('(ROW({})::text COLLATE "C")')
        return (
            row.format(SQL(", ").join(column.read("t") for column in columns.values())),
            row.format(SQL(", ").join(map(self.value, columns))),
        )

    # What a user's triggers and foreign keys have made of a write

    def _change(self, template: str, **parts: Composable) -> int:
        """An update or a delete. The source may have left alone the rows that refer to these."""
        may_spread = has_actions(self.db, self.target_name, on_delete=template.startswith("DELETE"))
        before = changed_in_targets(self.db) if may_spread else None
        count = self._run(template, **parts)
        if before is not None and changed_in_targets(self.db) > before + count:
            raise TableError(
                "In PostgreSQL, a foreign key's CASCADE, SET NULL or SET DEFAULT would change "
                "further rows of a target, which the source may still have as they are. No row "
                "was written. If they are another table's, run again once that one is synced. If "
                "this lasts, drop that foreign key. Within one table, DEFERRABLE can take the "
                "place of its action.",
                Code.TARGET_REFUSED,
            )
        return count

    @cached_property
    def _triggers(self) -> list[str]:
        return triggers(self.db, self.target_name)

    def _require_stored(
        self, names: Collection[str], is_written: Composable, same_key: Composable = _TRUE
    ) -> None:
        stored, given = self._as_text(names)
        self._require_none(
            "SELECT FROM {scratch} s WHERE {is_written} "
            "AND NOT EXISTS (SELECT FROM {target} t WHERE {same_key} AND {stored} = {given})",
            is_written=is_written,
            same_key=same_key,
            stored=stored,
            given=given,
        )

    def _require_none(self, template: str, **parts: Composable) -> None:
        if self._triggers:
            self.db.execute("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")
            if self._run(f"SELECT WHERE EXISTS ({template})", **parts):
                raise self._altered()

    def _checksum(self, names: Collection[str], condition: Composable) -> object:
        query = SQL("SELECT sum(hashtextextended({}, 0)) FROM {} t, {} s WHERE {}").format(
            self._as_text(names)[0], self.target_name, self.name, condition
        )
        return self.db.execute(query).fetchone() if self._triggers else None

    def _altered(self) -> TableError:
        return TableError(
            f"In PostgreSQL, {' or '.join(self._triggers)} changes or skips what lakedrift "
            "writes, so the target would differ from the source. No row was written. Drop or "
            "disable it, or let it change only columns that you have added.",
            Code.TARGET_REFUSED,
        )

    # Statements

    @property
    def _is_new(self) -> Composable:
        return SQL("({} IS TRUE)").format(self.value(IS_NEW)) if self._defaulted else _TRUE

    def _fill(self, names: Collection[str], condition: Composable) -> None:
        if self._defaulted:
            self._insert(names, SQL("NOT {} AND {}").format(self._is_new, condition))
        given = [name for name in names if name not in self._defaulted]
        self._insert(given, SQL("{} AND {}").format(self._is_new, condition))

    def _insert(self, names: Collection[str], condition: Composable) -> int:
        values = self._assignments(names)
        return self._run(
            "INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE "
            "SELECT {values} FROM {scratch} s WHERE {condition}",
            columns=column_list(values),
            values=SQL(", ").join(values.values()),
            condition=condition,
        )

    def _update(self, values: Mapping[str, Composable], condition: Composable) -> int:
        pairs = (SQL("{} = {}").format(Identifier(name), value) for name, value in values.items())
        return self._change(
            "UPDATE {target} t SET {pairs} FROM {scratch} s WHERE {condition}",
            pairs=SQL(", ").join(pairs),
            condition=condition,
        )

    def _run(self, template: str, **parts: Composable) -> int:
        """Fills in `{target}` and `{scratch}` too. Returns the number of rows written."""
        statement = SQL(template).format(target=self.target_name, scratch=self.name, **parts)
        return self.db.execute(statement).rowcount


def _places(
    alias: str, table: TableName, row: Composable, condition: Composable, is_new: Composable = _TRUE
) -> Composable:
    """A query for where each row is, with a digest of it."""
    return SQL(
        "SELECT {0}.tableoid AS part, {0}.ctid AS place, sha256(convert_to({1}, 'UTF8')) AS digest"
        ", {4} AS is_new FROM {2} {0} WHERE {3}"
    ).format(Identifier(alias), row, table, condition, is_new)


def _exceeds(alias: str, own: Composable, others: Composable) -> Composable:
    """A condition for the rows that the other side lacks, or has less often."""
    return SQL(
        "({0}.tableoid, {0}.ctid) IN (SELECT part, place FROM "
        "(SELECT *, row_number() OVER (PARTITION BY digest ORDER BY is_new) AS copy "
        "FROM ({1}) a) a LEFT JOIN "
        "(SELECT digest, count(*) AS copies FROM ({2}) b GROUP BY digest) b USING (digest) "
        "WHERE copy > coalesce(copies, 0))"
    ).format(Identifier(alias), own, others)
