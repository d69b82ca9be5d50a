"""One batch into one target: compare, plan, record the intent, evolve, write, record."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from uuid import uuid4

from drift.batch.casts import align
from drift.batch.differences import Differences, count_live, numbered
from drift.batch.keys import Key, span_of
from drift.batch.reshape import as_fields
from drift.commands.context import Run
from drift.config import TableSettings
from drift.config.contract import Contract
from drift.engine.extract import Extract
from drift.engine.sql import literal
from drift.errors import TableError
from drift.reporting.results import TableResult
from drift.run import holds
from drift.run.comparing import Comparer, data_columns
from drift.run.narration import describe, describe_backfill, describe_changes, explain_migration
from drift.run.order import Order
from drift.run.ownership import other_owner
from drift.run.preparing import NeedsAllRows, Prepared, Preparer
from drift.run.recovery import recover
from drift.schema.changes import AddColumn, DropColumn
from drift.schema.columns import DELETED_AT, OP, POSITION, Field, Shape
from drift.schema.events import SchemaEvent
from drift.schema.plan import Cast, Plan
from drift.state.model import Intent, Migration, TableState
from drift.target.protocol import (
    KEY_PROPERTY,
    SOURCE_PROPERTY,
    WRITER_PROPERTY,
    Description,
    Target,
)

Save = Callable[[TableState, Sequence[SchemaEvent]], None]


class Pipeline:
    """`state` is always what the ledger holds, and `result` tells what was done."""

    def __init__(
        self,
        run: Run,
        result: TableResult,
        target: Target,
        settings: TableSettings,
        state: TableState,
        save: Save | None = None,
    ) -> None:
        self.run, self.settings = run, settings
        self.result, self.target, self.state = result, target, state
        self._save = save or partial(run.ledger.save, result.table)

    def open(self) -> Description | None:
        """Finish what a dead run began, and look at the target."""
        if self.state.intent:
            self.record(*recover(self.state, self.target, dry_run=self.run.dry_run))
        return self.target.describe()

    def require_own(self, found: Description | None, *, adopt: bool = False) -> None:
        """Refuse a target that is another's. To adopt it, forget all that was known of it."""
        state = self.state
        if not (found and (other := other_owner(found, state, self.result.table))):
            return
        if not adopt:
            raise TableError(
                f"The target {state.target} belongs to {other}. Nothing was written. Set another "
                "destination; or to take it over, stop its other writer and run sync --adopt "
                "(adopt=True in Python) for this table."
            )
        self.record(TableState(state.target, state.origin, names=state.names))

    def record(self, state: TableState, events: Sequence[SchemaEvent] = ()) -> None:
        self._save(state, events)
        self.result.schema_update += events
        self.state = state

    def prepare(
        self, extract: Extract, found: Description, order: Order, contract: Contract
    ) -> Prepared:
        fetch = None if order.write == "append" else order.fetch
        own = self._own_fields(extract.shape, order)
        preparer = Preparer(self.target, found, self.state, self.settings, contract, own, fetch)
        prepared = preparer.prepare(extract)
        if self.run.dry_run and (stop := prepared.plan.stop) and stop.is_recorded:
            cleared = replace(self.state, approved=(*self.state.approved, *stop.drifts))
            steps = self._foresee(replace(preparer, state=cleared), extract)
            self.result.steps += [f"once the drift is let through, {step}" for step in steps]
        return prepared

    def _foresee(self, preparer: Preparer, extract: Extract) -> list[str]:
        try:
            prepared = preparer.prepare(extract)
        except TableError as error:
            return [f"{'reload' if isinstance(error, NeedsAllRows) else 'fail'}: {error}"]
        if prepared.plan.stop:
            return [f"fail: {prepared.plan.stop.reason}"]
        in_place, upgrades = self._means(prepared.plan, is_replaced=False)
        steps = describe_changes(prepared, upgrades, in_place=in_place, is_replaced=False)
        return [*steps, *([describe_backfill(prepared)] if prepared.fill else [])]

    def _means(self, plan: Plan, *, is_replaced: bool) -> tuple[bool, tuple[str, ...]]:
        """Whether the plan's changes are made in place, and the upgrades that they take."""
        in_place = not (is_replaced or plan.folds) and all(map(self.target.supports, plan.changes))
        return in_place, self.target.upgrades(plan.fields, plan.changes if in_place else ())

    def compare(self, prepared: Prepared, order: Order) -> Differences | None:
        comparer = Comparer(prepared.key, self.settings, order)
        differences = comparer.batch(prepared.extract, prepared.stored)
        if differences and order.write == "merge" and not order.may_remove_most:
            # Without a key, a changed row is one removed and one written.
            removed = differences.deleted - (0 if prepared.key.names else differences.written)
            holds.check_removal(removed, lambda: count_live(prepared.stored))
        return differences

    def create(self, extract: Extract, order: Order) -> None:
        shape, target, result = extract.shape, self.target, self.result
        casts = [Cast(c.name, c.type, target.stored_type(c.type)) for c in shape.columns]
        fields = [*(Field(c.column, c.stored) for c in casts), *self._own_fields(shape, order)]
        rows = align(extract.rows, casts)
        if order.write == "log":
            position = literal(f"{0:010d}:{order.label}")
            rows = rows.selectExpr("*", f"'insert' AS {OP}", f"{position} AS {POSITION}")
        created = SchemaEvent("created", action="create_table", note=f"{len(casts)} columns")
        events = (*order.events, created)
        result.steps += ["create the table", *(f"with {u}" for u in target.upgrades(fields, ()))]
        # Nothing that was known of an earlier target's columns holds for this one.
        blank = Plan(())
        after = replace(_planned(self.state, blank, shape), write=order.write, migration=None)
        after = replace(after, owner=after.owner or uuid4().hex)
        after = order.advance(replace(after, owed=(), reload_owed=None))
        if not self.run.dry_run:
            tag = self._intend(Intent(after, events, tag=uuid4().hex))
            target.create(
                as_fields(rows, fields),
                properties=self._properties(shape, after),
                partition_by=order.partition_by,
                tag=tag,
            )
        result.status, result.table_created, result.rows_written = "ok", True, extract.count
        self.record(self._marked(after), events)

    def apply(
        self, prepared: Prepared, differences: Differences | None, found: Description, order: Order
    ) -> None:
        plan, extract, shape = prepared.plan, prepared.extract, prepared.extract.shape
        events = (*order.events, *plan.events)
        if not self.state.owner:
            self.record(replace(self.state, owner=uuid4().hex))
            self.run.ledger.flush()
        is_replaced = order.write == "merge" and not shape.key and differences is not None
        owed = prepared.backfill if order.fetch and order.write != "append" else ()
        # An earlier run left these open, and may have died before it could tell of its backfill.
        overdue = [name for name in owed if name in self.state.owed]
        if extract.is_complete:
            events += _backfilled(overdue, "by a read of all rows")
        elif prepared.is_filled and not prepared.fill:
            owed = ()
        planned = replace(
            _planned(self.state, plan, shape),
            write=order.write,
            withheld=prepared.withheld,
            owed=owed,
        )
        if plan.changes or is_replaced:
            halfway = replace(planned, digest=None)
            if extract.is_complete and order.advance(planned).position:
                halfway = replace(halfway, reload_owed="a read of all rows was interrupted")
            self._evolve(prepared, found, halfway, events, is_replaced=is_replaced)
            planned, events = self.state, ()
        properties = self._properties(shape, planned)
        if not (self.run.dry_run or properties.items() <= found.properties.items()):
            self.target.set_properties(properties)
        after = replace(planned, owed=() if extract.is_complete else owed, reload_owed=None)
        self.write(
            None if is_replaced else differences,
            prepared.key,
            order.advance(after),
            events,
            is_large=order.is_large,
        )
        self._count(differences if is_replaced else None)
        self.result.rows_deleted += prepared.rows_dropped
        if after.owed and prepared.is_filled:
            comparer = Comparer(prepared.key, self.settings, order)
            self._backfill(prepared, comparer, overdue)

    def _evolve(
        self,
        prepared: Prepared,
        found: Description,
        halfway: TableState,
        events: Sequence[SchemaEvent],
        *,
        is_replaced: bool,
    ) -> None:
        plan, target, result = prepared.plan, self.target, self.result
        in_place, upgrades = self._means(plan, is_replaced=is_replaced)
        events = (
            *(SchemaEvent("protocol", action="upgrade", note=each) for each in upgrades),
            *explain_migration(events, in_place=in_place, advice=target.advice_after_migration),
        )
        result.steps += describe_changes(
            prepared, upgrades, in_place=in_place, is_replaced=is_replaced
        )
        if not self.run.dry_run:
            self.run.ledger.require_sole_use()
            if plan.changes:
                halfway = replace(halfway, migration=self._rollback_point(plan))
                self._intend(Intent(halfway, tuple(events), plan.basis, plan.changes))
            if in_place:
                target.alter(plan.changes)
            else:
                rows = prepared.extract.rows if is_replaced else prepared.stored
                target.rewrite(as_fields(rows, plan.fields), plan.changes, basis=found.revision)
        result.status = "ok"
        result.columns_added += [c.column for c in plan.changes if isinstance(c, AddColumn)]
        result.columns_dropped += [c.column for c in plan.changes if isinstance(c, DropColumn)]
        self.record(self._marked(halfway), events)

    def _rollback_point(self, plan: Plan) -> Migration | None:
        if plan.retypes:
            columns = tuple(change.column for change in plan.retypes)
            before = replace(self.state, migration=None)
            version = self.target.pin()
            return Migration(datetime.now(UTC), columns, version, plan.basis, plan.fields, before)
        earlier, blocker = self.state.migration, describe(plan.changes[0])
        return earlier and replace(earlier, blocked_by=earlier.blocked_by or blocker)

    def write(
        self,
        differences: Differences | None,
        key: Key,
        after: TableState,
        events: Sequence[SchemaEvent] = (),
        *,
        is_large: bool = False,
    ) -> None:
        """Data first, state second. A merge can be replayed; an append needs an intent."""
        if differences and not self.run.dry_run:
            rows = differences.rows
            if after.write == "merge":
                columns, span = data_columns(rows), span_of(rows, key) if is_large else None

                def on(one: str, other: str) -> str:
                    bounds = f" AND {span(one)} AND {span(other)}" if span else ""
                    return key.matches(one, other) + bounds

                self.run.ledger.require_sole_use()
                rows = differences.for_joining if is_large else rows
                self.target.merge(rows, on=on, columns=columns, operations=differences.counts)
            else:
                after = replace(after, appends=after.appends + 1)
                rows = numbered(rows, after.appends) if after.write == "log" else rows.drop(OP)
                tag = self._intend(Intent(after, tuple(events), tag=uuid4().hex))
                self.target.append(rows, tag=tag)
        self.record(self._marked(after), events)
        self._count(differences)

    def _backfill(self, prepared: Prepared, comparer: Comparer, overdue: Sequence[str]) -> None:
        fill, names = prepared.fill, prepared.backfill
        differences = None
        if fill:
            self.result.steps.append(describe_backfill(prepared))
            stored = prepared.stored if self.run.dry_run else self.target.read()
            differences = comparer.backfill(fill, stored)
        note = f"{differences.written if differences else 0:,} rows updated"
        events = _backfilled(names if differences else overdue, note)
        self.write(differences, prepared.key, replace(self.state, owed=()), events)

    def _count(self, differences: Differences | None) -> None:
        if differences:
            self.result.status = "ok"
            self.result.rows_written += differences.written
            self.result.rows_deleted += differences.deleted

    def _intend(self, intent: Intent) -> str:
        self.record(replace(self.state, intent=intent))
        self.run.ledger.flush()
        return intent.tag or ""

    def _marked(self, state: TableState) -> TableState:
        return replace(state, revision=self.target.revision(), intent=None)

    def _properties(self, shape: Shape, state: TableState) -> dict[str, str]:
        return {
            KEY_PROPERTY: _key_text(shape),
            SOURCE_PROPERTY: self.result.table,
            WRITER_PROPERTY: state.owner or "",
        }

    def _own_fields(self, shape: Shape, order: Order) -> list[Field]:
        if order.write == "log":
            return [Field(OP, "string"), Field(POSITION, "string")]
        is_marking = order.write == "merge" and shape.key and self.settings.on_delete == "mark"
        return [Field(DELETED_AT, "timestamp")] if is_marking else []


def _planned(state: TableState, plan: Plan, shape: Shape) -> TableState:
    """The state once the target has the plan's columns."""
    coerced = ", ".join(cast.column for cast in plan.casts if cast.lenient)
    return replace(
        state,
        shape=shape,
        retired=plan.retired,
        variants=dict(plan.variants),
        accepted=plan.accepted,
        caveats=(f"{coerced}: coerced to the target's type",) if coerced else (),
        withheld=(),
        pending=(),
        approved=(),
        held=None,
    )


def _backfilled(names: Sequence[str], note: str) -> tuple[SchemaEvent, ...]:
    return tuple(SchemaEvent("backfilled", name, action="backfill", note=note) for name in names)


def _key_text(shape: Shape) -> str:
    return json.dumps(list(shape.key), ensure_ascii=False)
