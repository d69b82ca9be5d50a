"""A SQL Server table as the pipeline sees it: overrides applied, a stale definition renewed."""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from drift.batch.keys import Key
from drift.config import TableSettings
from drift.config.names import Table
from drift.engine.extract import Extract
from drift.run.overrides import overridden_shape, override
from drift.schema.columns import Shape
from drift.schema.positions import Gap, Position
from drift.source.sqlserver.cache import SchemaCache
from drift.source.sqlserver.connection import Connection
from drift.source.sqlserver.failures import SchemaMoved
from drift.source.sqlserver.survey import Survey
from drift.source.sqlserver.table import SourceTable
from drift.state.model import TableState

_T = TypeVar("_T")


@dataclass(frozen=True)
class DatabaseAccess:
    connection: Connection
    cache: SchemaCache
    survey: Survey

    def resurveyed(self) -> "DatabaseAccess":
        """The same database, with its feeds to be asked again."""
        return replace(self, survey=Survey(self.connection))


class Feed:
    """Made anew whenever the table's definition is."""

    def __init__(
        self, database: DatabaseAccess, table: Table, settings: TableSettings, state: TableState
    ) -> None:
        self._settings, self._state = settings, state
        definition = database.cache.definition(table)
        self.source = SourceTable(
            database.connection, database.survey, definition, settings, state.names
        )
        self.reader = self.source.reader
        source = database.connection.server.source
        self.server = f"{source.host.lower()}:{source.port or 1433}"
        self.last = state.position if state.reader == self.reader.name else None

    @cached_property
    def now(self) -> Position | None:
        return self.reader.next_position(self.last)

    @cached_property
    def shape(self) -> Shape:
        shape = self.source.shape(self.reader.columns(self.last))
        return overridden_shape(shape, self.source.selection.overrides)

    @property
    def scope(self) -> str:
        """What decides the target's rows. JSON columns count, as no backfill can unfold one."""
        settings = self._settings
        documents = [
            (column.name, column.column_id, str(column.declared), settings.max_depth)
            for column in self.source.selection.json_columns
            if column.name in self.shape.names
        ]
        return json.dumps([settings.where, settings.on_delete, *documents])

    @cached_property
    def digest(self) -> str:
        """Differs whenever DDL or the settings call for a look at the target."""
        settings = {k: v for k, v in self._settings if k not in ("own", "patterns", "owner")}
        text = repr((self.shape, self.source.selection.columns, sorted(settings.items())))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def gap(self) -> Gap | None:
        """Why the source cannot give the changes since the saved position."""
        synced = self._state.shape
        if not (synced and self.last and self.now):
            return None
        # A copy of a database has the same ids, and counts its own changes. Its fork differs.
        before, fork = self._state.server, self.now.get("fork")
        if before not in (None, self.server) and not (fork and fork == self.last.get("fork")):
            is_certain = bool(fork and self.last.get("fork"))
            return Gap(f"the position was taken on another server, {before}", certain=is_certain)
        if synced.identity != self.source.entry.identity:
            return Gap("the table was rebuilt")
        return self.reader.gap(self.last, self.now)

    @property
    def is_plain(self) -> bool:
        """Whether no setting and no key calls for a look at the values before they are used."""
        settings, selection = self._settings, self.source.selection
        return not (
            selection.overrides
            or selection.json_columns
            or settings.model
            or settings.expectations
            or settings.contract_of("").discards
            or self._state.quarantined
            or any(Key.of(self.shape.key_columns).collations)
        )

    def read_all(self) -> Extract:
        return self.overridden(self.source.read_all())

    def read_changes(self) -> Extract:
        assert self.last and self.now
        return self.overridden(self.source.read_changes(self.last, self.now))

    def read_columns(self, names: Collection[str], *, if_filled: bool) -> Extract | None:
        extract = self.source.read_columns(names, if_filled=if_filled)
        return extract and self.overridden(extract)

    def overridden(self, extract: Extract) -> Extract:
        lenient = self._settings.on_schema_drift_action == "coerce_to_target"
        return override(extract, self.source.selection.overrides, lenient=lenient)


def with_renewal(
    database: DatabaseAccess, table: Table, work: Callable[[DatabaseAccess], _T]
) -> _T:
    """Do the work; if the table is not as its definition says, read that again and retry."""
    try:
        return work(database)
    except SchemaMoved:
        database.cache.refresh(table)
        # The feeds were asked before the change, too.
        return work(database.resurveyed())
