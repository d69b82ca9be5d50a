"""Which steps bring a prepared batch into its target. Each says what is true once it is done."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from drift.schema.columns import OWN_PREFIX, Field, Shape, named
from drift.schema.events import Detail, Method, SchemaEvent
from drift.schema.plan import Plan
from drift.schema.unsettled import Unsettled
from drift.state.model import Columns, Outcome, TableState


@dataclass(frozen=True)
class BatchFacts:
    """A prepared batch, without its rows."""

    plan: Plan
    shape: Shape
    write: str  # the write mode's name
    outcome: Outcome = field(default_factory=Outcome)  # of the read
    properties: Mapping[str, str] = field(default_factory=dict)  # that the target should have
    is_complete: bool = False
    replaces_all: bool = False  # rows differ, and there is no key to tell which
    withheld: tuple[str, ...] = ()
    backfill: tuple[str, ...] = ()  # columns that are wrong in the rows that the batch lacks
    unsettled: Mapping[str, Unsettled] = field(default_factory=dict)  # why
    fill_rows: int | None = None  # that were read to put them right, if there was such a read
    is_empty: bool = False  # those columns are NULL in every row, so they need no read
    filled: tuple[str, ...] = ()  # columns that stored rows gain only through a rewrite
    former_key: tuple[str, ...] | None = None  # that the stored rows go by until they are written
    arranged: Mapping[str, str] = field(default_factory=dict)  # properties that need a table first
    last_properties: Mapping[str, str] = field(default_factory=dict)  # true once it is written


@dataclass(frozen=True)
class TargetAbilities:
    """What the target can do about a plan."""

    properties: Mapping[str, str] | None = None  # None if there is no table
    can_alter: bool = True  # make every change without rewriting a file
    upgrades_to_alter: tuple[str, ...] = ()
    upgrades_to_write: tuple[str, ...] = ()
    advice: str = ""  # for its readers after a migration
    first_properties: Mapping[str, str] = field(default_factory=dict)  # needed before a rewrite


@dataclass(frozen=True)
class Create:
    plan: Plan
    upgrades: tuple[str, ...]
    properties: Mapping[str, str]
    outcome: Outcome


@dataclass(frozen=True)
class Alter:
    plan: Plan
    upgrades: tuple[str, ...]
    outcome: Outcome


@dataclass(frozen=True)
class Rewrite:
    plan: Plan
    upgrades: tuple[str, ...]
    outcome: Outcome
    from_batch: bool = False  # the batch's rows replace the stored ones
    foreign: tuple[str, ...] = ()  # columns that someone else has added, which new rows lack


@dataclass(frozen=True)
class SetProperties:
    properties: Mapping[str, str]
    outcome: Outcome | None = None  # if no later step puts its commit on record


@dataclass(frozen=True)
class Apply:
    """Write the rows that differ, if any do, and move the position."""

    outcome: Outcome
    is_written: bool = False  # by the rewrite before it


@dataclass(frozen=True)
class Backfill:
    columns: tuple[str, ...]
    overdue: tuple[str, ...]
    rows: int
    after: Columns

    def outcome(self, updated: int) -> Outcome:
        names = self.columns if updated else self.overdue
        return Outcome(
            _backfilled(names, Detail(remarks=(f"{updated:,} rows updated",))), columns=self.after
        )


Step = Create | Alter | Rewrite | SetProperties | Apply | Backfill


def plan_steps(state: TableState, batch: BatchFacts, target: TargetAbilities) -> list[Step]:
    plan, read = batch.plan, batch.outcome
    if target.properties is None:
        created = SchemaEvent("created", action="create_table", note=f"{len(plan.casts)} columns")
        # Nothing that was known of an earlier target's columns holds for this one.
        columns = Columns(batch.shape, batch.write)
        outcome = replace(read, events=(*read.events, created), columns=columns)
        create = Create(plan, target.upgrades_to_write, batch.properties, outcome)
        if not batch.arranged:
            return [create]
        # With no digest, a run that is killed here leaves a table that is not idle.
        progress = read.progress and replace(read.progress, digest=None)
        return [
            replace(create, outcome=replace(outcome, progress=progress)),
            SetProperties(batch.arranged),
            Apply(Outcome(progress=read.progress)),
        ]

    steps: list[Step] = []
    events = (*read.events, *plan.events)
    # An earlier run left these open, and may have died before it could tell of its backfill.
    overdue = tuple(name for name in batch.backfill if name in state.to_backfill)
    if batch.is_complete:
        events += _backfilled(overdue, Detail(remarks=("by a read of all rows",)))
    events += _backfilled(batch.filled, Detail(method="rewrite", remarks=(target.advice,)))
    columns = _columns(batch)
    if plan.changes or batch.replaces_all or batch.filled:
        position = (read.progress or state).position
        is_complete = batch.is_complete or read.is_complete
        interrupted = "a read of all rows was interrupted" if is_complete and position else None
        progress = replace(state.progress, digest=None)
        reload_due = interrupted or read.reload_due or state.reload_due
        halfway = Outcome(
            events, progress, replace(columns, former_key=batch.former_key), reload_due=reload_due
        )
        change = _change_schema(batch, target, halfway)
        if isinstance(change, Rewrite) and target.first_properties:
            steps.append(SetProperties(target.first_properties))
        steps.append(change)
        events = ()
    if not (wanted := {**batch.properties, **batch.arranged}).items() <= target.properties.items():
        steps.append(SetProperties(wanted))
    filled = replace(columns, to_backfill=(), unsettled={})
    outcome = replace(read, events=events, columns=filled if batch.is_complete else columns)
    has_last = not batch.last_properties.items() <= target.properties.items()
    if has_last and read.progress:
        outcome = replace(outcome, progress=replace(read.progress, digest=None))
    steps.append(Apply(outcome, is_written=batch.replaces_all))
    if batch.backfill and batch.fill_rows is not None and not batch.is_complete:
        steps.append(Backfill(batch.backfill, overdue, batch.fill_rows, filled))
    if has_last:
        steps.append(SetProperties(batch.last_properties, Outcome(progress=read.progress)))
    return steps


def _columns(batch: BatchFacts) -> Columns:
    plan = batch.plan
    coerced = ", ".join(cast.column for cast in plan.casts if cast.lenient)
    to_backfill = () if batch.is_empty and not batch.is_complete else batch.backfill
    return Columns(
        batch.shape,
        batch.write,
        retired=plan.retired,
        variants=dict(plan.variants),
        accepted=plan.accepted,
        caveats=(f"{coerced}: coerced to the target's type",) if coerced else (),
        withheld=batch.withheld,
        to_backfill=to_backfill,
        unsettled={name: why for name, why in batch.unsettled.items() if name in to_backfill},
    )


def _change_schema(batch: BatchFacts, target: TargetAbilities, outcome: Outcome) -> Alter | Rewrite:
    plan = batch.plan
    in_place = target.can_alter and not (batch.replaces_all or batch.filled or plan.folds)
    upgrades = target.upgrades_to_alter if in_place else target.upgrades_to_write
    events = (
        *(SchemaEvent("protocol", action="upgrade", note=each) for each in upgrades),
        *_migrated(outcome.events, "in_place" if in_place else "rewrite", target.advice),
    )
    outcome = replace(outcome, events=events)
    if in_place:
        return Alter(plan, upgrades, outcome)
    foreign = foreign_columns(plan.fields, _columns(batch))
    return Rewrite(plan, upgrades, outcome, from_batch=batch.replaces_all, foreign=foreign)


def foreign_columns(fields: Iterable[Field], columns: Columns) -> tuple[str, ...]:
    """Those that someone else has added to the target. With no shape on record, none is known."""
    if not columns.shape:
        return ()
    known = (*columns.shape.columns, *columns.retired)
    variants = {name for each in columns.variants.values() for name in each}
    return tuple(
        name
        for name in (each.name for each in fields)
        if not (named(known, name) or name in variants or name.startswith(OWN_PREFIX))
    )


def _migrated(events: Iterable[SchemaEvent], method: Method, advice: str) -> Iterator[SchemaEvent]:
    for event in events:
        if event.action == "migrate_target":
            remarks = (*event.detail.remarks, advice)
            event = replace(event, detail=replace(event.detail, method=method, remarks=remarks))
        yield event


def _backfilled(names: Sequence[str], detail: Detail) -> tuple[SchemaEvent, ...]:
    return tuple(
        SchemaEvent("backfilled", name, action="backfill", detail=detail) for name in names
    )
