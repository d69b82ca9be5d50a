"""INSERT, UPDATE and DELETE."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import Any

from drift.sandbox.engine import joins, queries
from drift.sandbox.engine.expressions import compile_expression, evaluate
from drift.sandbox.engine.operators import cast, unify
from drift.sandbox.engine.relations import ROW_KEY, plain_field, table_fields
from drift.sandbox.engine.scope import Expr, Scope, constant
from drift.sandbox.engine.session import Session
from drift.sandbox.errors import SqlError
from drift.sandbox.sql import statements as t
from drift.sandbox.sql import syntax as s
from drift.sandbox.store.databases import Database
from drift.sandbox.store.tables import Column, Edit, Table
from drift.sandbox.values import numbers
from drift.sandbox.values.convert import same, storer
from drift.sandbox.values.types import BIGINT, NULL, Row

_DEFAULT = s.Operation("DEFAULT", ())
Getter = Callable[[Row], Any]


def row_scope(session: Session, table: Table) -> Scope:
    return queries.root(session).child(table_fields(table, plain_field))


class Writer:
    """Makes the rows of one table: conversions, generated values and NOT NULL."""

    def __init__(self, session: Session, database: Database, table: Table, verb: str) -> None:
        self.session, self.database, self.table, self.verb = session, database, table, verb
        self.label = f"{database.name}.{table.label}"
        scope = row_scope(session, table)
        self._computed = [
            (c.slot, cast(compile_expression(c.computed, scope), c.type).get)
            for c in table.columns
            if c.computed
        ]
        self._required = [c for c in table.columns if not c.nullable]

    def stored(self, expr: Expr, column: Column) -> Getter:
        store, get = storer(expr.type, column.type, table=self.label, column=column.name), expr.get
        if store is same:
            return get
        return lambda row: None if (value := get(row)) is None else store(value)

    def generated(self, column: Column) -> Getter:
        """The value of a column that was given none."""
        if column.type.name == "timestamp":
            return lambda row: self.session.transaction.rowversion(self.database)
        if column.identity:
            (seed, step), table = column.identity, self.table
            fit = numbers.fitter(BIGINT, column.type)

            def following(row: Row) -> Any:
                last = table.last_identity
                table.last_identity = seed if last is None else last + step
                return fit(table.last_identity)

            return following
        if column.default:
            default = compile_expression(column.default.value, queries.root(self.session))
            return self.stored(default, column)
        return constant(NULL, None).get

    def given(self, nodes: Sequence[s.Node], column: Column, scope: Scope) -> list[Getter]:
        """A column of a VALUES list, which gets one type before it meets the target's."""
        exprs = [compile_expression(node, scope) for node in nodes if node != _DEFAULT]
        unified = iter(unify(exprs, "UNION ALL") if exprs else ())
        return [
            self.generated(column) if node == _DEFAULT else self.accepted(next(unified), column)
            for node in nodes
        ]

    def accepted(self, expr: Expr, column: Column) -> Getter:
        if column.type.name != "timestamp":
            return self.stored(expr, column)
        if self.verb == "UPDATE" or expr.type != NULL:
            raise SqlError(272 if self.verb == "UPDATE" else 273)
        return self.generated(column)

    def columns(self, names: Sequence[str]) -> list[Column]:
        columns: list[Column] = []
        for name in names:
            column = self.database.column(self.table, name)
            if column is None:
                raise SqlError(207, name)
            if column.computed or column in columns:
                raise SqlError(271 if column.computed else 264, column.name)
            if column.identity and self.verb == "UPDATE":
                raise SqlError(8102, column.name)
            if column.identity and self.session.options.identity_insert != self.table.id:
                raise SqlError(544, self.table.name)
            columns.append(column)
        return columns

    def finish(self, values: list[Any], getters: Iterable[tuple[int, Getter]], source: Row) -> Row:
        for slot, get in getters:
            values[slot] = get(source)
        for slot, get in self._computed:
            values[slot] = get(tuple(values))
        for column in self._required:
            if values[column.id - 1] is None:
                raise SqlError(515, column.name, self.label, self.verb)
        return tuple(values)


def insert(statement: t.Insert, session: Session) -> int:
    database, table = session.table(statement.table)
    session.require("INSERT", database, table)
    writer, scope = Writer(session, database, table, "INSERT"), queries.root(session)
    if statement.columns is None:
        columns = [c for c in table.columns if not (c.identity or c.computed)]
    else:
        columns = writer.columns(statement.columns)

    def check_width(width: int) -> None:
        if width != len(columns):
            raise SqlError(
                213 if statement.columns is None else 109 if width < len(columns) else 110
            )

    rest = [(c.slot, writer.generated(c)) for c in table.columns if c not in columns]
    blank = [None] * table.width
    if isinstance(statement.rows, s.Values):
        check_width(len(statement.rows.rows[0]))
        listed = zip(zip(*statement.rows.rows, strict=True), columns, strict=True)
        given = [(column.slot, writer.given(nodes, column, scope)) for nodes, column in listed]
        rows = [
            writer.finish(blank.copy(), [(slot, each[n]) for slot, each in given] + rest, ())
            for n in range(len(statement.rows.rows))
        ]
    else:
        source = queries.plan(statement.rows, scope)
        check_width(len(source.fields))
        getters = rest + [
            (c.slot, writer.accepted(Expr(field.type, itemgetter(n)), c))
            for n, (field, c) in enumerate(zip(source.fields, columns, strict=True))
        ]
        rows = [writer.finish(blank.copy(), getters, row) for row in source.scan(())]
    session.transaction.write(database, table, [(None, row) for row in rows])
    for column in columns:
        if column.identity and rows:
            highest = int(max(row[column.slot] for row in rows))
            table.last_identity = max(highest, table.last_identity or highest)
    return len(rows)


def _named(source: s.Source) -> Iterator[s.Named]:
    if isinstance(source, s.Join):
        yield from _named(source.left)
        yield from _named(source.right)
    elif isinstance(source, s.Named):
        yield source


def _target(statement: t.Modify) -> tuple[s.Named, s.Source]:
    target, source, wanted = s.Named(statement.table), statement.source, statement.table[-1].lower()
    if source is None:
        return target, target
    by_alias = [n for n in _named(source) if (n.alias or "").lower() == wanted]
    found = by_alias or [n for n in _named(source) if n.name[-1].lower() == wanted]
    return (found[0], source) if found else (target, s.Join("INNER", target, source, None))


def modify(statement: t.Modify, session: Session) -> int:
    verb, outer = "UPDATE" if statement.assignments else "DELETE", queries.root(session)
    outer.target, node = _target(statement)
    database, table = session.table(outer.target.name)
    session.require(verb, database, table)
    source = queries.plan_source(node, outer)
    scope, key_at = outer.child(source.fields), source.fields.index(ROW_KEY)
    writer = Writer(session, database, table, verb)
    columns = writer.columns([name for name, _ in statement.assignments])
    getters = [
        (column.slot, writer.given([value], column, scope)[0])
        for column, (_, value) in zip(columns, statement.assignments, strict=True)
    ]
    getters += [(c.slot, writer.generated(c)) for c in table.columns if c.type.name == "timestamp"]
    matched = {row[key_at]: row for row in joins.filtered(source, statement.where, scope).scan(())}
    matched.pop(None, None)
    edits: list[Edit] = []
    limit = evaluate(statement.top, outer) if statement.top else None
    for key, row in islice(matched.items(), limit):
        old = list(row[key_at - table.width : key_at])
        edits.append((key, writer.finish(old, getters, row) if statement.assignments else None))
    session.transaction.write(database, table, edits)
    return len(edits)
