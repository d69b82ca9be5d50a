"""A database's table definitions, read as often as `schema_refresh_mode` says and no more."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import TypeAdapter

from drift.config import Database, Resolution
from drift.config.names import Table, unambiguous
from drift.errors import TableError
from drift.source.sqlserver.catalog import (
    Definition,
    Entry,
    define,
    definition_queries,
    list_tables,
)
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.tsql import bracket
from drift.state.ledger import Ledger


@dataclass(frozen=True)
class _Listing:
    entries: tuple[Entry, ...]
    refreshed: datetime | None  # kept only under an interval, which alone needs it


_LISTING, _DEFINITION = TypeAdapter(_Listing), TypeAdapter(Definition)


class SchemaCache:
    def __init__(self, connection: Connection, settings: Database, ledger: Ledger) -> None:
        self._connection, self._settings, self._ledger = connection, settings, ledger
        self._entries: dict[Table, Entry] = {}
        self._definitions: dict[Table, Definition] = {}
        self._peeked: dict[Table, Definition] = {}
        self._fresh: set[Table] = set()
        self._outdated: list[Table] = []
        self._is_listed, self._now = False, datetime.now(UTC)
        stored = ledger.document("source_tables", settings.name)
        self._stored = _LISTING.validate_json(stored) if stored else None
        self._is_due = self._stored is None or settings.refresh_due(
            self._stored.refreshed or datetime(2000, 1, 1, tzinfo=UTC), self._now
        )

    def must_list(self, *, relist: bool) -> bool:
        return relist or self._is_due or self._settings.schema_refresh_mode == "table_changed"

    def resolve(self, *, relist: bool) -> Resolution:
        """The tables that the settings select. A name that the cache lacks is looked up."""
        if self._stored and not self.must_list(relist=relist):
            resolution = self._resolve(self._stored.entries)
            if not resolution.unmatched:
                return resolution
        entries = tuple(list_tables(self._connection))
        self._is_listed = True
        refreshed = self._stored.refreshed if self._stored else None
        if self._is_due:
            refreshed = self._now if self._settings.schema_refresh_mode[0].isdigit() else None
        self._listing = _Listing(entries, refreshed)
        return self._resolve(entries)

    def want(self, tables: Iterable[Table], *, force: Collection[Table]) -> list[str]:
        """Take what the cache has of these tables. Returns the queries that `load` is sure of."""
        for table in tables:
            stored = self._ledger.document("source_schema", self._name(table))
            cached = _DEFINITION.validate_json(stored) if stored else None
            entry = self._entries[table]
            if cached and self._settings.schema_refresh_mode == "table_changed":
                is_same = replace(cached.entry, size=entry.size, has_cdc=entry.has_cdc) == entry
                is_whole = not any(c.is_computed and c.is_volatile is None for c in cached.columns)
                cached = replace(cached, entry=entry) if is_same and is_whole else None
            if cached and not (self._is_due or table in force):
                self._definitions[table] = cached
            else:
                self._outdated.append(table)
        entries = [self._entries[table] for table in self._outdated]
        return definition_queries(entries) if self._is_listed else []

    def load(self) -> None:
        """Have a definition for each wanted table that still exists."""
        if self._is_listed:
            self._keep(self._entries[table] for table in self._outdated)
        elif len(self._outdated) == 1:
            self._keep(list_tables(self._connection, self._outdated[0]))
        elif wanted := set(self._outdated):
            entries = list_tables(self._connection)
            self._keep(entry for entry in entries if (entry.schema, entry.name) in wanted)

    def save_listing(self, *, is_whole_run: bool) -> None:
        """A run of some tables must not restart the interval of the others."""
        if self._is_listed:
            listing = self._listing
            if self._is_due and not is_whole_run:
                listing = replace(listing, refreshed=None)
            stored = _LISTING.dump_json(listing).decode()
            self._ledger.save_document("source_tables", self._settings.name, stored)

    def definition(self, table: Table) -> Definition:
        if table not in self._definitions:
            raise gone(table, self._connection.login)
        return self._definitions[table]

    def lists(self, table: Table) -> bool:
        return table in self._entries

    def peek(self, tables: Iterable[Table]) -> Iterator[tuple[Table, Definition]]:
        """Definitions for a look only, those that cost no query first. None of them is stored."""
        lacking = []
        for table in tables:
            known = self._definitions.get(table) or self._peeked.get(table)
            if not known and (stored := self._ledger.document("source_schema", self._name(table))):
                cached, entry = _DEFINITION.validate_json(stored), self._entries[table]
                known = cached if cached.entry.modified == entry.modified else None
            if known:
                yield table, known
            else:
                lacking.append(self._entries[table])
        found = {(d.entry.schema, d.entry.name): d for d in define(self._connection, lacking)}
        self._peeked |= found
        yield from found.items()

    def may_be_stale(self, table: Table) -> bool:
        return table not in self._fresh and self._settings.schema_refresh_mode != "table_changed"

    def refresh(self, table: Table) -> None:
        self._definitions.pop(table, None)
        self._fresh.add(table)
        self._keep(list_tables(self._connection, table))

    def _resolve(self, entries: Iterable[Entry]) -> Resolution:
        self._entries = {(entry.schema, entry.name): entry for entry in entries}
        return self._settings.resolve(list(self._entries))

    def _keep(self, entries: Iterable[Entry]) -> None:
        for definition in define(self._connection, list(entries)):
            table = definition.entry.schema, definition.entry.name
            self._definitions[table] = definition
            self._fresh.add(table)
            stored = _DEFINITION.dump_json(definition).decode()
            self._ledger.save_document("source_schema", self._name(table), stored)

    def _name(self, table: Table) -> str:
        return unambiguous((self._settings.name, *table))


def gone(table: Table, login: str) -> TableError:
    name = ".".join(map(bracket, table))
    return TableError(
        "The table is gone: dropped or not visible to this login. Its target is untouched. If it "
        f"exists: GRANT SELECT ON {name} TO {bracket(login)}. If not, take it out "
        "of tables or list it in exclude_tables."
    )
