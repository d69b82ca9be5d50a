"""What exclude_columns comes to across all tables: the entries that match nothing, and the
columns that a table kept out under an earlier name."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from drift.config import Database, Resolution
from drift.config.column_names import NamePattern
from drift.config.names import Table
from drift.errors import TableError
from drift.schema.columns import named
from drift.schema.positions import NamedColumn, NamedColumns
from drift.source.exclusions import MATCHED, Hints, columns_of, excluded_by, has_matched, slots
from drift.source.sqlserver.cache import SchemaCache
from drift.source.sqlserver.catalog import Definition
from drift.source.sqlserver.selection import whole_shape
from drift.state.model import TableState


@dataclass(frozen=True)
class _Found:
    settings: Database
    cache: SchemaCache
    resolution: Resolution
    selected: Collection[Table]


class ExclusionCheck:
    def __init__(self, states: Collection[TableState]) -> None:
        self._states: dict[tuple[str, ...], TableState] = {
            state.origin: state for state in states if len(state.origin) == 3
        }
        self._databases: dict[str, _Found] = {}
        self._unknown: dict[str, set[str]] = defaultdict(set)
        self._guarded = [state for state in self._states.values() if _is_guarded(state.names)]
        self._by_identity: dict[tuple[str, str], list[TableState]] = defaultdict(list)
        for state in self._guarded:
            for identity in {c.identity for each in state.names.values() for c in each}:
                self._by_identity[state.origin[0], identity].append(state)

    def add(
        self, database: Database, cache: SchemaCache, found: Resolution, selected: Collection[Table]
    ) -> None:
        self._databases[database.name] = _Found(database, cache, found, selected)

    def take(self) -> list[str]:
        """Call it once all databases are added. Returns the run's warnings."""
        warnings = []
        for name, found in self._databases.items():
            tables = found.resolution.tables
            entries = {
                e: tables[t].setting_of(e) for t in found.selected for e in tables[t].guarded
            }
            for entry, setting in entries.items():
                # An entry under data_retrieval may be meant for any of the databases.
                only = None if found.settings.inherits(entry) else name
                if self._matches(entry, only):
                    continue
                warning = f"{setting} has {entry}, which matches no column of any table."
                warnings.append(f"{only}: {warning}" if only else warning)
                if not any(has_matched(entry, state.names) for state in self._states_of(only)):
                    self._unknown[name].add(entry)
        return [*dict.fromkeys(warnings)]

    def hints(self, origin: tuple[str, ...], definition: Definition) -> Hints:
        suspects: NamedColumns = {}
        if self._guarded:
            for name, column in self._suspects(origin, definition):
                suspects[name] = (*suspects.get(name, ()), column)
        return Hints(self._unknown[origin[0]], suspects)

    def _states_of(self, database: str | None) -> Iterator[TableState]:
        return (state for state in self._guarded if database in (None, state.origin[0]))

    def _matches(self, entry: NamePattern, only: str | None) -> bool:
        unreached = (s for s in self._states_of(only) if s.origin[0] not in self._databases)
        if any(has_matched(entry, each.names) for each in unreached):
            return True
        # The tables of this run come first, since the others may cost a query.
        for is_selected in (True, False):
            for name, found in self._databases.items():
                tables = [
                    found.resolution.source_of(table)
                    for table, settings in found.resolution.tables.items()
                    if only in (None, name) and (table in found.selected) == is_selected
                    if entry.lower() in map(str.lower, settings.guarded)
                ]
                with suppress(TableError):
                    for table, definition in found.cache.peek(tables):
                        state = self._states.get((name, *table))
                        columns = columns_of(whole_shape(definition))
                        if excluded_by(entry, columns, state.names if state else {})[1]:
                            return True
        return False

    def _suspects(
        self, origin: tuple[str, ...], definition: Definition
    ) -> Iterator[tuple[str, NamedColumn]]:
        columns, own = columns_of(whole_shape(definition)), self._states.get(origin)
        cache = self._databases[origin[0]].cache

        def is_another(state: TableState) -> bool:
            """A table that is listed twice has other settings on purpose."""
            (schema, name), own = state.origin[1:], definition.entry
            is_copy = state.is_copy and name.startswith(f"{own.name} as ")
            return schema != own.schema or not (is_copy or name == own.name)

        for other in self._by_identity.get((origin[0], definition.entry.identity), ()):
            if is_another(other):
                yield from _kept_out(other, columns)
        if not (own and own.shape):
            # A new tenant may begin on a release that has renamed a guarded column.
            for other in (each for each in self._guarded if each.origin[1:] == origin[1:]):
                yield from _renamed_in(other, columns) if other.origin != origin else ()
            for other in filter(is_another, self._states_of(origin[0])):
                is_there = other.is_named_only or cache.lists((other.origin[1], other.origin[2]))
                yield from _copied(other, columns, is_gone=not is_there)


def _is_guarded(names: NamedColumns) -> bool:
    return any(slots(names, *MATCHED, "columns", "held"))


def _kept_out(earlier: TableState, columns: list[NamedColumn]) -> Iterator[tuple[str, NamedColumn]]:
    """The same table had another name, and under that name perhaps other settings."""
    by_id = {column.column_id: column for column in columns}
    for entry, each in slots(earlier.names, *MATCHED, "held"):
        yield from ((entry, by_id[c.column_id]) for c in each if c.column_id in by_id)
    if listed := {c.column_id for _, each in slots(earlier.names, "columns") for c in each}:
        yield from ((c.name, c) for c in columns if c.column_id not in listed)


def _renamed_in(other: TableState, columns: list[NamedColumn]) -> Iterator[tuple[str, NamedColumn]]:
    for entry, each in slots(other.names, *MATCHED):
        renamed = (c.name for c in each if not NamePattern.parse(entry).matches(c.name))
        yield from ((entry, same) for name in renamed if (same := named(columns, name)))


def _copied(
    other: TableState, columns: list[NamedColumn], *, is_gone: bool
) -> Iterator[tuple[str, NamedColumn]]:
    """A new table may be a copy of one with excluded columns, or stand in for one that is gone."""
    clear = (c for c in (other.shape.columns if other.shape else ()) if not c.hashed)
    known = [c.name for c in clear if c.declared]
    if not (known and all(named(columns, name) for name in known)):
        return
    extra = [c for c in columns if c.name.lower() not in map(str.lower, known)]
    for entry, each in slots(other.names, *MATCHED, "vanished"):
        for excluded in each:
            if not (same := named(extra, excluded.name)):
                yield from ((entry, column) for column in extra if is_gone)
            elif is_gone or not NamePattern.parse(entry).matches(same.name):
                yield entry, same
