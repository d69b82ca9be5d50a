"""What is remembered about a table between runs. It is stored as JSON.

A new field needs a default. Any other change needs a new format version, and a migration.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from drift.codes import Code
from drift.config.names import Origin, original
from drift.schema.changes import Change
from drift.schema.columns import Column, Field, Shape
from drift.schema.declared import SqlType
from drift.schema.events import Detail, Drift, SchemaEvent
from drift.schema.positions import NamedColumns, Position, Revision
from drift.schema.unsettled import Unsettled
from drift.state.proofs import Proofs, RowCounts
from drift.state.waiting import Kept, LastStop

RELOAD_WINDOW = timedelta(days=7)
APPROVED, ERASED = "it was approved", "its rows were erased"  # as the reasons of a reload
FOUND_DRIFT = "a proof has found rows with drift"


@dataclass(frozen=True)
class Identity:
    target: str
    origin: tuple[str, ...] = ()  # database, schema and table
    # Random. The target carries it too, which tells this job's targets from another's.
    writer_id: str | None = None
    revision: Revision | None = None  # after the last write
    plain_target: str | None = None  # what it would be with no template and no naming, if another
    naming: str = "source"  # of its columns
    database: str | None = None  # whose rows of a combined target these are
    is_copy: bool = False  # the table is listed twice, and this is not its first target
    # The target's hashed columns that other databases, or a job whose record is lost, have written.
    others_hashes: tuple[Column, ...] = ()
    former_names: tuple[str, ...] = ()  # under which it was on record

    @property
    def source(self) -> Origin:
        """The table that it reads. All the targets of one table have the same."""
        return original(self.origin) if self.is_copy else self.origin

    def unwritten(self) -> TableState:
        kept = (
            "target",
            "origin",
            "plain_target",
            "naming",
            "database",
            "is_copy",
            "others_hashes",
        )
        return TableState(**{name: getattr(self, name) for name in kept})


@dataclass(frozen=True)
class GivenBatch:
    """One that a caller has appended under a batch_id."""

    id: str
    content: str  # a digest of its rows
    rows: int = field(default=0, compare=False)
    columns: tuple[str, ...] = field(default=(), compare=False)  # a digest of each


@dataclass(frozen=True)
class Progress:
    """How far the source has been read."""

    reader: str | None = None
    position: Position | None = None
    server: str | None = None  # where the position was taken
    retention_seconds: int | None = None  # how long the source keeps unread changes
    names: NamedColumns = field(default_factory=dict)
    scope: str | None = None  # JSON of the settings and columns that decide which rows it holds
    digest: str | None = None  # of the source's definition and the settings, when last in step
    modified: str | None = None  # the time of the last DDL whose effects the target has
    recent_batches: tuple[GivenBatch, ...] = ()
    database_created: str | None = None

    def calls_for_proof(self, now: Progress) -> bool:
        """DDL changes values with no report, and a copy of a database may pass for the original."""
        names = ("modified", "server", "database_created")
        return any(getattr(self, name) not in (None, getattr(now, name)) for name in names)


def filter_column(name: str, column_id: int, declared: SqlType) -> dict[str, object]:
    """How a scope lists a column that `where` names. Another spelling would reload the table."""
    return {"column": name.lower(), "id": column_id, "type": [str(declared), declared.collation]}


@dataclass(frozen=True)
class Columns:
    """What the target's columns stand for."""

    shape: Shape | None = None  # as last synced
    write: str | None = None  # the write mode's name
    retired: tuple[Column, ...] = ()
    variants: dict[str, tuple[str, ...]] = field(default_factory=dict)
    accepted: tuple[Drift, ...] = ()
    caveats: tuple[str, ...] = ()  # of the last batch; they hold while the table is idle
    withheld: tuple[str, ...] = ()  # new columns that the contract keeps out
    to_backfill: tuple[str, ...] = ()
    unsettled: dict[str, Unsettled] = field(default_factory=dict)  # why, for those columns
    former_key: tuple[str, ...] | None = None  # that the stored rows still go by


@dataclass(frozen=True)
class Permit:
    """What a hold's message shows, and so all that its approval allows."""

    reload: int | None = None  # of so many rows
    removal: int = 0  # of so many rows
    key: tuple[str, ...] | None = None  # to go on by, whatever becomes of rows that lack it
    repeat: tuple[str, ...] = ()  # columns for whose new values rows are appended again
    skip: str | None = None  # the code of the error of the changes that a log is to go without
    old_deletes: bool = False  # rows go that an earlier release has left
    ends_history: bool = False  # all but the current versions are discarded
    retires: bool = False  # the table is gone from the source, and nobody is told of it again
    target: str | None = None  # to take over, though the control table has no record of it
    is_for_changes: bool = False  # they remove those rows, so it takes no reload
    # As it was when it was held, so that the next run need not count the rows again.
    digest: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Failure:
    """When a pending drift first stopped its table."""

    drift: Drift
    at: datetime


@dataclass(frozen=True)
class Waiting:
    """What waits for a person or for the next run."""

    pending: tuple[Drift, ...] = ()
    failures: tuple[Failure, ...] = ()  # one for each pending drift
    approved: tuple[Drift, ...] = ()
    approval: str | None = None  # the id of the last one that this state has taken in
    held: str | None = None  # why a reload or a removal waits for a person
    held_code: Code | None = None
    asked: Permit = Permit()  # what an approval of that hold grants
    permit: Permit = Permit()  # granted, until the reload is done
    reload_due: str | None = None  # why one was begun or approved
    untold_gap: Detail | None = None  # for which the run that brings it up to date is to fail
    # If one of these partitions the target, the format may have changed its values.
    doubtful_columns: tuple[str, ...] = ()
    intent: Intent | None = None
    load: Load | None = None
    quarantined: int = 0  # rows that wait for a replay
    last_stop: LastStop | None = None
    kept: Kept | None = None
    part_names: tuple[str, ...] = ()  # of all parts of kept changes that may be in storage

    @property
    def is_waiting(self) -> bool:
        """Whether it will likely stop again, so that a read ahead of its turn would be in vain."""
        if not (stop := self.last_stop):
            return False
        if self.pending:
            return bool(stop.grounds) and not set(self.pending) <= set(self.approved)
        return bool(stop.grounds or (self.kept and self.kept.parts))

    def wait_ends(self, wait: timedelta) -> dict[Drift, datetime]:
        """No wait has no end, so that another machine's clock cannot make one."""
        return {each.drift: each.at + wait for each in self.failures if wait}

    def still_waiting(self, wait: timedelta, now: datetime) -> tuple[Drift, ...]:
        return tuple(drift for drift, end in self.wait_ends(wait).items() if now < end)


@dataclass(frozen=True)
class Partitioning:
    """The target's partitions, as the last batch found them."""

    asked: tuple[str, ...] = ()  # by partition_by, under the columns' names of that time
    found: tuple[str, ...] = ()
    differs: bool = False


@dataclass(frozen=True)
class EarlierKey:
    """A key that some of the target's rows went by, and that an erasure must know."""

    shape: Shape  # of the key's columns alone
    appends: int  # the number of the last write under it


@dataclass(frozen=True)
class GuardDigests:
    """The guard that the stored values have been held to."""

    settings: str
    columns: str  # that those settings came to


@dataclass(frozen=True)
class TableState(Waiting, Columns, Progress, Identity):
    """The parts are stored side by side in one object. Only `TableStore` changes it."""

    children: dict[str, TableState] = field(default_factory=dict)  # by name, in lower case
    batches: int = 0  # that had something to quarantine
    appends: int = 0
    writes: int = 0  # that have left files behind since the last `maintain`
    reloads: tuple[datetime, ...] = ()  # after lost changes
    migration: Migration | None = None
    partitioning: Partitioning = Partitioning()
    # The target's names for the columns that settings have named. Any other goes by `naming`.
    stored_names: dict[str, str] = field(default_factory=dict)
    has_plain_keys: bool | None = None  # whether its text keys are all printable ASCII, if known
    guarded_by: GuardDigests | None = None  # None until the stored values were first checked
    earlier_keys: tuple[EarlierKey, ...] = ()
    earlier_targets: tuple[TableState, ...] = ()  # as they were left, with rows that may be erased
    has_erasures: bool = False  # of an earlier target, whose old files `maintain` then expires

    @property
    def erased_targets(self) -> list[TableState]:
        return [each for each in self.earlier_targets if each.has_erasures]

    def moved_to(self, new: TableState) -> TableState:
        """The old position tells nothing about another target."""
        left = replace(self, position=None, migration=None, earlier_targets=())
        left, new = (
            replace(left, kept=None, part_names=()),
            replace(new, part_names=self.part_names),
        )
        earlier = (*self.earlier_targets, *([left] if self.revision or self.intent else []))
        others = (e for e in earlier if (e.target, e.database) != (new.target, new.database))
        return replace(new, names=self.names, earlier_targets=tuple(others))

    proofs: Proofs = ()  # none before the table's first sync
    counts: RowCounts | None = None  # of the whole table, the last time that all was counted
    # Of the key and the unreported columns of all rows. It holds until the next write.
    checksum: str | None = None
    # By a digest of differences that may be uncaptured changes, the server's time when first seen.
    suspects: dict[str, str] = field(default_factory=dict)
    keeps_old_deletes: bool = False  # it may have rows whose deletes an earlier release missed

    def renamed(self, old: str, **identity: Any) -> TableState:
        """For a record that goes on under another name. With no digest, its target learns that."""
        intent, point = self.intent, self.migration
        return replace(
            self,
            **identity,
            former_names=(*self.former_names, old),
            digest=None,
            approval=None,
            intent=intent and replace(intent, after=intent.after.renamed(old, **identity)),
            migration=point and replace(point, before=point.before.renamed(old, **identity)),
        )

    @property
    def progress(self) -> Progress:
        return Progress(**{each.name: getattr(self, each.name) for each in fields(Progress)})

    @property
    def is_retired(self) -> bool:
        return self.permit.retires

    @property
    def is_erased(self) -> bool:
        """With its whole database. Should that return, the table is loaded again."""
        return self.reload_due == ERASED

    @property
    def is_named_only(self) -> bool:
        """A view, a query or a second listing, which no pattern finds."""
        return self.is_result or self.is_copy

    @property
    def is_result(self) -> bool:
        """A view, a synonym or a query, whose columns are known by their names alone."""
        names = [".".join(each[1:]) for each in (self.origin, self.source)]
        return bool(self.shape and self.shape.identity in names)

    @property
    def recent_reloads(self) -> tuple[datetime, ...]:
        return tuple(each for each in self.reloads if datetime.now(UTC) - each < RELOAD_WINDOW)


@dataclass(frozen=True)
class Outcome:
    """What is true of a table once a step is done. A part that is None stays as it is."""

    events: tuple[SchemaEvent, ...] = ()
    progress: Progress | None = None
    columns: Columns | None = None  # with them, all drift is settled and any hold is over
    reload_due: str | None = None  # counts only together with `columns`
    lost_changes: bool = False
    has_discards: bool = False
    is_complete: bool = False  # all rows were written, or found to be right
    is_compared: bool = False  # with a target that was there before
    partitioning: Partitioning | None = None
    counts: RowCounts | None = None
    recent_batches: tuple[GivenBatch, ...] | None = None  # of a child table, which has no progress


@dataclass(frozen=True)
class Load:
    """A large load that is being staged. The staging table's commits say how far it has come."""

    id: str
    target: str
    started: datetime
    position: Position | None
    bounds: tuple[str, ...]
    width: int  # ranges to a commit
    form: str  # a digest of all that must stay the same for the staged ranges to be of use
    modified: str | None = None  # as in Progress, when the first range was read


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
