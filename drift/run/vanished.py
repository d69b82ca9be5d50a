"""Tables that a pattern used to find. None may drop out of the runs in silence."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from drift.codes import Code
from drift.config import Database, Resolution, TableSettings
from drift.config.names import Origin, Table
from drift.errors import SchemaMoved, TableError
from drift.reporting.table_result import TableResult
from drift.schema.events import Detail, SchemaEvent
from drift.source.sqlserver.cache import SchemaCache, gone
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.failures import Denied
from drift.source.sqlserver.tsql import bracket
from drift.state.ledger import Ledger
from drift.state.model import Permit, TableState
from drift.state.table_store import TableStore


@dataclass(frozen=True)
class Vanished:
    state: TableState
    connection: Connection
    is_named: bool = False  # by the settings, which then ask for it in vain
    successor: Origin | None = None  # the same table, under its new name
    on_rename: str = ""  # of the successor
    is_guarded_alike: bool = False  # the settings exclude and hash the same under both names

    @property
    def is_followed(self) -> bool:
        is_approved = self.on_rename == "fail" and self.state.is_retired
        return bool(self.successor) and (self.on_rename == "follow" or is_approved)

    @property
    def blocks_successor(self) -> bool:
        return self.on_rename == "fail" and not self.is_followed


def find_vanished(
    states: Iterable[TableState],
    database: Database,
    resolution: Resolution,
    cache: SchemaCache,
    connection: Connection,
) -> Iterator[Vanished]:
    """`states` are those of the database's tables."""
    known = {
        (state.origin[1], state.origin[2]): state
        for state in states
        if len(state.origin) == 3 and state.revision
    }
    missing = [t for t, s in known.items() if t not in resolution.tables and not s.is_named_only]
    if not missing:
        return
    unknown: dict[str, tuple[Table, TableSettings]] = {
        cache.entry(table).identity: (table, own)
        for table, own in resolution.tables.items()
        if table not in known and table not in resolution.copies
    }
    selected = database.resolve(missing).tables
    for table in missing:
        state, own = known[table], selected.get(table)
        if found := unknown.get(state.shape.identity or "") if state.shape else None:
            # Someone who has put the new name into the settings knows of the rename.
            if own or found[1].on_rename == "follow":
                successor = (database.name, *found[0])
                is_alike = bool(own and _guard(own) == _guard(found[1]))
                yield Vanished(state, connection, False, successor, found[1].on_rename, is_alike)
        elif own:
            yield Vanished(state, connection, is_named=not own.patterns)


def _guard(own: TableSettings) -> tuple[object, ...]:
    return own.exclude_columns, own.hash_columns, own.allow_columns, own.where


def follow(ledger: Ledger, names: Mapping[Origin, str], each: Vanished, plain: str) -> None:
    """The new name takes over the record. The old one keeps what its exclusions have matched."""
    assert each.successor
    state, old, successor = each.state, names[each.state.origin], each.successor
    moved = state.renamed(old, origin=successor, plain_target=plain)
    if pause := ledger.paused(old):
        ledger.pause(names[successor], pause)
    if state.permit.retires or state.asked.retires:
        moved = replace(moved, held=None, asked=Permit(), permit=Permit(), reload_due=None)
    detail = Detail(old_name=old, remarks=("it keeps its target and its position",))
    ledger.save(names[successor], moved, [SchemaEvent("renamed", action="follow", detail=detail)])
    ledger.save(old, TableState("", state.origin, names=state.names, permit=Permit(retires=True)))


def report(
    ledger: Ledger, names: Mapping[Origin, str], each: Vanished, *, records: bool
) -> TableResult | str | None:
    """The table's result the first time, a warning after that, and nothing once it is retired."""
    state, name = each.state, names[each.state.origin]
    result = TableResult(name, state.target, status="held")
    store = TableStore(ledger, name, state, result.schema_update)
    if each.is_named:
        problem = gone((state.origin[1], state.origin[2]), each.connection.login)
        return replace(
            result,
            status="failed",
            error=f"Error extracting {name}: {problem}",
            error_code=problem.code,
        )
    if state.is_retired:
        return None
    if each.successor:
        new, waits = names[each.successor], each.blocks_successor
        result.error_code = Code.TABLE_RENAMED if waits else Code.TABLE_LOADED_ANEW
        event = SchemaEvent("renamed", action="keep", detail=Detail(new_name=new))
        remedy = " To go on into the same target, run drift approve." if waits else ""
        text = f"It was renamed to {new} in the source. " + (
            "on_rename is fail, so it waits."
            if waits
            else f"That is loaded as a new table, and {state.target} is no longer updated. Under "
            "on_rename: follow, a renamed table keeps its target instead."
        )
    elif hidden := _why_hidden(each):
        return replace(
            result,
            status="failed",
            error=f"Error extracting {name}: {hidden}",
            error_code=hidden.code,
        )
    elif state.asked.retires:
        return f"{name} is gone from the source. To retire it, run drift approve for it."
    else:
        result.error_code = Code.TABLE_DROPPED
        event, waits = SchemaEvent("retired", action="keep"), True
        remedy = " To retire it, run drift approve."
        text = (
            "It was dropped from the source, or got a name that the settings do not select. Its "
            "target keeps its rows, and later runs go on without it. Once it is retired, they no "
            "longer report it."
        )
    if records and not state.asked.retires:
        store.retire(result.error_code, text if waits else None, [event])
    result.error = f"{name} is held: {text}{remedy}"
    return result


def _why_hidden(each: Vanished) -> TableError | None:
    """The catalog hides a table that the login may not read. A query is refused another way."""
    _, schema, table = each.state.origin
    try:
        each.connection.columns(f"SELECT 1 AS one FROM {bracket(schema)}.{bracket(table)}")
    except SchemaMoved:
        return None
    except Denied:
        pass
    except TableError as error:
        return error
    return gone((schema, table), each.connection.login)
