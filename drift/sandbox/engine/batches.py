"""Runs a batch, one statement at a time under the server's lock."""

import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from drift.sandbox.engine import administration, capturing, definitions, queries, writes
from drift.sandbox.engine.expressions import compile_expression
from drift.sandbox.engine.operators import cast
from drift.sandbox.engine.scope import Field
from drift.sandbox.engine.session import Session
from drift.sandbox.errors import SqlError, thrown, unsupported
from drift.sandbox.sql import statements as t
from drift.sandbox.sql import syntax as s
from drift.sandbox.sql.parser import parse, parse_parameters
from drift.sandbox.store.instance import Transaction
from drift.sandbox.store.tables import Blocked
from drift.sandbox.values import temporal
from drift.sandbox.values.convert import convert
from drift.sandbox.values.types import Row, Type, make

T = TypeVar("T")
# A parameter's name, if it was given one, its type and its value.
Argument = tuple[str | None, Type, Any]

_HANDLERS: dict[type[t.Statement], Callable[[Any, Session], None]] = {
    t.CreateTable: definitions.create_table,
    t.CreateView: definitions.create_view,
    t.AddElements: definitions.add_elements,
    t.AlterColumn: definitions.alter_column,
    t.DropElements: definitions.drop_elements,
    t.TrackTable: definitions.track_table,
    t.Truncate: definitions.truncate,
    t.DropTables: administration.drop_tables,
    t.CreateSchema: administration.create_schema,
    t.CreateType: administration.create_type,
    t.SetUser: administration.set_user,
    t.SetMember: administration.set_member,
    t.Permit: administration.permit,
    t.CreateDatabase: administration.create_database,
    t.AlterDatabase: administration.alter_database,
    t.DropDatabase: administration.drop_database,
    t.SetLogin: administration.set_login,
}
_PROCEDURES: dict[str, Callable[..., None]] = {
    "sp_rename": administration.rename,
    "sp_addextendedproperty": administration.describe,
    "sp_updateextendedproperty": administration.describe,
    "sp_cdc_enable_db": capturing.enable_db,
    "sp_cdc_disable_db": capturing.disable_db,
    "sp_cdc_enable_table": capturing.enable_table,
    "sp_cdc_disable_table": capturing.disable_table,
}
# The sandbox behaves one way only, so these may be set to that and nothing else.
_FIXED_OPTIONS = {
    "ON": "ANSI_NULLS ANSI_NULL_DFLT_ON ANSI_PADDING ANSI_WARNINGS CONCAT_NULL_YIELDS_NULL "
    "QUOTED_IDENTIFIER",
    "OFF": "NUMERIC_ROUNDABORT FMTONLY NOEXEC XACT_ABORT",
    "US_ENGLISH": "LANGUAGE",
    "MDY": "DATEFORMAT",
}
_IDLE_OPTIONS = ("ARITHABORT", "CURSOR_CLOSE_ON_COMMIT", "TEXTSIZE", "DEADLOCK_PRIORITY")


class Cancelled(Exception):
    """The client gave up on a statement that was waiting."""


@dataclass
class Outcome:
    verb: str
    count: int | None
    fields: list[Field] | None = None
    rows: Sequence[Row] = ()


def run(sql: str, session: Session) -> Iterator[Outcome]:
    session.variables = {}
    return _run_all(parse(sql), session)


def run_with(
    sql: str, declarations: str, args: Sequence[Argument], session: Session
) -> Iterator[Outcome]:
    """As sp_executesql does: variables, SET and USE last only until it returns."""
    variables, named = {}, {name: (of, value) for name, of, value in args if name}
    for number, parameter in enumerate(parse_parameters(declarations)):
        name, declared = parameter.name.lower(), parameter.declared
        given = named.get(name[1:]) or (args[number][1:] if number < len(args) else None)
        if given is None or declared is None:
            raise SqlError(201, "sp_executesql", name[1:])
        to = session.resolve(declared)[0]
        variables[name] = to, convert(given[1], given[0], to)
    outer = session.variables, session.options, session.database_name
    session.variables, session.options = variables, replace(session.options)
    try:
        yield from _run_all(parse(sql), session)
    finally:
        session.variables, session.options, session.database_name = outer


def _run_all(statements: Sequence[t.Statement], session: Session) -> Iterator[Outcome]:
    for statement in statements:
        match statement:
            case t.Block(body):
                yield from _run_all(body, session)
            case t.If(condition, then, otherwise):
                yield from _run_all([then if _value(condition, session)[1] else otherwise], session)
            case t.Wait(delay):
                ticks = temporal.parse(delay, make("time"), "varchar")
                end = time.monotonic() + ticks / temporal.SECOND
                while time.monotonic() < end:
                    time.sleep(0.01)
                    if session.interrupted():
                        raise Cancelled
            case t.Execute(procedure, nodes):
                args = [(name, *_value(node, session)) for name, node in nodes]
                yield from call(procedure[-1], args, session)
            case _:
                if outcome := _locked(session, partial(_execute, statement, session)):
                    session.row_count = outcome.count or 0
                    yield replace(outcome, count=None) if session.options.no_count else outcome


def _value(node: s.Node, session: Session) -> tuple[Type, Any]:
    def work() -> tuple[Type, Any]:
        expr = compile_expression(node, queries.root(session))
        return expr.type, expr.get(())

    return _locked(session, work)


def call(name: str, args: Sequence[Argument], session: Session) -> Iterator[Outcome]:
    if name.lower() == "sp_executesql" and args:
        yield from run_with(args[0][2], (args[1][2] if args[1:] else "") or "", args[2:], session)
        return
    if (procedure := _PROCEDURES.get(name.lower())) is None:
        raise SqlError(2812, name)
    parameters = dict(list(inspect.signature(procedure).parameters.items())[1:])
    order = list(parameters)
    values = {
        key or order[min(n, len(order) - 1)]: v for n, (key, _, v) in enumerate(args) if order
    }
    for key in values.keys() - parameters.keys():
        raise SqlError(8145, key, name)
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in values:
            raise SqlError(201, name, key)

    def work() -> None:
        _begin_definition(session)
        procedure(session, **values)

    _locked(session, work)


def _locked(session: Session, work: Callable[[], T]) -> T:
    """Run one statement, again and again while another transaction is in its way."""
    instance, limit, started = session.instance, session.options.lock_timeout, time.monotonic()
    with instance.lock:
        while True:
            session.now, session.cache = instance.now(), {}
            try:
                if session.database_name.lower() in instance.databases:
                    session.open(session.database_name).run_capture(session.now)
                result = work()
                if not session.depth:
                    instance.commit(session.transaction)
                return result
            except Blocked as blocked:
                if 0 <= limit <= (time.monotonic() - started) * 1000:
                    raise SqlError(1222) from None
                _wait_for(blocked.holder, session)
            finally:
                session.cache = {}
                if not session.depth:
                    session.transaction = Transaction()


def _wait_for(holder: int, session: Session) -> None:
    instance, ours = session.instance, session.transaction
    other = instance.transactions.get(holder)
    while other and other is not ours:
        other = instance.transactions.get(other.waiting_for or 0)
    if other is ours:
        transact("ROLLBACK", session)
        raise SqlError(1205, session.id)
    ours.waiting_for = holder
    instance.lock.wait(0.05)
    ours.waiting_for = None
    if session.interrupted():
        raise Cancelled


def transact(action: str, session: Session) -> None:
    instance = session.instance
    with instance.lock:
        if action == "BEGIN":
            session.transaction = session.transaction if session.depth else instance.begin()
            session.depth += 1
            return
        if not session.depth:
            raise SqlError(3902 if action == "COMMIT" else 3903)
        session.depth = session.depth - 1 if action == "COMMIT" else 0
        if not session.depth:
            (instance.commit if action == "COMMIT" else instance.roll_back)(session.transaction)
            session.transaction = Transaction()


def _begin_implicitly(session: Session) -> None:
    session.wait_for(session.database)
    if session.options.implicit_transactions and not session.depth:
        transact("BEGIN", session)


def _begin_definition(session: Session) -> None:
    database = session.database
    if not database.allows(session.login, "CONTROL", ()):
        raise SqlError(262, "ALTER", database.name)
    _begin_implicitly(session)
    session.instance.prepare_definition(session.transaction, database)


def _read(query: s.Query, session: Session) -> Outcome:
    first = query.branches[0]
    if isinstance(first, s.Select) and first.into:
        _begin_definition(session)
        source = queries.plan(query, queries.root(session))
        return Outcome("INSERT", definitions.select_into(first.into, source, session))
    source = queries.plan(query, queries.root(session))
    rows = list(source.scan(()))[: session.options.row_limit or None]
    return Outcome("SELECT", len(rows), source.fields, rows)


def _assign(statement: t.Assign, session: Session) -> None:
    name = statement.name.lower()
    if statement.declared:
        session.variables[name] = session.resolve(statement.declared)[0], None
    elif name not in session.variables:
        raise SqlError(137, statement.name)
    if statement.value:
        to, expr = (
            session.variables[name][0],
            compile_expression(statement.value, queries.root(session)),
        )
        session.variables[name] = to, cast(expr, to).get(())


def _set(name: str, value: Any, session: Session) -> None:
    options = session.options
    match name, value:
        case "LOCK_TIMEOUT", int():
            options.lock_timeout = value
        case "ROWCOUNT", int():
            options.row_limit = value
        case "ISOLATION", _:
            options.isolation = value
        case "IMPLICIT_TRANSACTIONS", "ON" | "OFF":
            options.implicit_transactions = value == "ON"
        case "NOCOUNT", "ON" | "OFF":
            options.no_count = value == "ON"
        case "IDENTITY_INSERT", _:
            options.identity_insert = value and session.table(value, 1088)[1].id
        case _ if name not in (*_IDLE_OPTIONS, *_FIXED_OPTIONS.get(value, "").split()):
            raise unsupported(f"SET {name} {value}")


def _execute(statement: t.Statement, session: Session) -> Outcome | None:
    match statement:
        case t.Read(query):
            return _read(query, session)
        case t.Insert():
            _begin_implicitly(session)
            return Outcome("INSERT", writes.insert(statement, session))
        case t.Modify():
            _begin_implicitly(session)
            verb = "UPDATE" if statement.assignments else "DELETE"
            return Outcome(verb, writes.modify(statement, session))
        case t.Transact(action):
            transact(action, session)
        case t.Throw(number, message):
            raise thrown(number, message)
        case t.Use(name):
            session.database_name = session.open(name).name
        case t.Assign():
            _assign(statement, session)
        case t.SetOption(names, value):
            for name in names:
                _set(name, value, session)
        case t.Administration():
            if session.login != "sa":
                raise SqlError(15247)
            if session.depth and not isinstance(statement, t.SetLogin):
                verb = type(statement).__name__.removesuffix("Database").upper()
                raise SqlError(226, f"{verb} DATABASE")
            _HANDLERS[type(statement)](statement, session)
        case _:
            _begin_definition(session)
            _HANDLERS[type(statement)](statement, session)
    return None
