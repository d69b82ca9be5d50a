"""What is remembered about a table between runs. It is stored as JSON: only add fields."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from pydantic import Field as Stored

from drift.schema.changes import Change
from drift.schema.columns import Column, Field, Shape
from drift.schema.events import Drift, SchemaEvent
from drift.schema.positions import NamedColumns, Position, Revision


@dataclass(frozen=True)
class TableState:
    target: str
    origin: tuple[str, ...] = ()  # database, schema and table
    server: str | None = None  # where the position was taken
    owner: str | None = None  # random; the target carries it too, so another job's is known
    revision: Annotated[Revision | None, Stored(alias="mark")] = None
    shape: Shape | None = None  # as last synced
    retired: tuple[Column, ...] = ()
    names: NamedColumns = field(default_factory=dict)
    reader: str | None = None
    position: Position | None = None
    retention_seconds: int | None = None  # how long the source keeps unread changes
    write: str | None = None  # merge, append, or log: an append with operations
    scope: str | None = None  # the settings that decide which rows the target holds
    digest: str | None = None  # of the source's definition and the settings, when last in step
    pending: tuple[Drift, ...] = ()
    accepted: tuple[Drift, ...] = ()
    approved: tuple[Drift, ...] = ()
    held: str | None = None  # why a reload or a removal waits for a person
    caveats: tuple[str, ...] = ()  # of the last batch; they hold while the table is idle
    withheld: tuple[str, ...] = ()  # new columns that the contract keeps out
    variants: dict[str, tuple[str, ...]] = field(default_factory=dict)
    children: dict[str, TableState] = field(default_factory=dict)  # by name, in lower case
    quarantined: int = 0  # rows that wait for a replay
    batches: int = 0  # that had something to quarantine
    owed: tuple[str, ...] = ()  # columns still to backfill
    reload_owed: str | None = None  # why; it was begun or approved, so it is not held again
    appends: int = 0
    reloads: tuple[datetime, ...] = ()
    migration: Migration | None = None
    intent: Intent | None = None
    load: Load | None = None


@dataclass(frozen=True)
class Load:
    """A large load that is being staged. The staging table's commits say how far it has come."""

    id: str
    target: str
    started: datetime
    position: Position | None
    bounds: tuple[str, ...]
    width: int  # ranges to a commit


@dataclass(frozen=True)
class Migration:
    """The point that `rollback` returns to."""

    at: datetime
    columns: tuple[str, ...]
    version: str
    fields_before: tuple[Field, ...]
    fields_after: tuple[Field, ...]
    before: TableState
    blocked_by: str | None = None


@dataclass(frozen=True)
class Intent:
    """Recorded before a step that a replay would get wrong, so that the next run can finish it."""

    after: TableState
    events: tuple[SchemaEvent, ...] = ()
    basis: tuple[Field, ...] = ()
    changes: tuple[Change, ...] = ()
    tag: str | None = None  # of the commit that creates the table or appends to it
