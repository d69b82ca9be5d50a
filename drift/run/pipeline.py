"""One batch into one target: compare, plan, record the intent, evolve, write, record."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

from pyspark.sql import DataFrame

from drift.batch.casts import align
from drift.batch.differences import Differences
from drift.batch.keys import Key, latest_per_key
from drift.config import TableSettings
from drift.engine.extract import Extract
from drift.engine.sql import literal, quote
from drift.errors import TableError, TableHeld
from drift.reporting.results import TableResult
from drift.run import holds
from drift.run.comparing import Comparer
from drift.run.context import Run
from drift.run.narration import describe, describe_changes, explain_migration
from drift.run.preparing import Fetch, Prepared, Preparer, require_unique
from drift.run.recovery import recover
from drift.schema.changes import AddColumn, DropColumn
from drift.schema.columns import DELETED_AT, OP, POSITION, Field, Shape, named
from drift.schema.events import SchemaEvent
from drift.schema.plan import Cast, Plan
from drift.state.model import Intent, Migration, TableState
from drift.target.protocol import KEY_PROPERTY, SOURCE_PROPERTY, Description, Target


class Pipeline:
    """`state` is always what the ledger holds, and `result` tells what was done."""

    def __init__(
        self,
        run: Run,
        result: TableResult,
        target: Target,
        settings: TableSettings,
        state: TableState,
    ) -> None:
        self._run, self._settings = run, settings
        self.result, self.target, self.state = result, target, state

    def open(self) -> Description | None:
        """Finish what a dead run began, and look at the target."""
        if self.state.intent:
            self.record(*recover(self.state, self.target, dry_run=self._run.dry_run))
        return self.target.describe()

    def record(self, state: TableState, events: Iterable[SchemaEvent] = ()) -> None:
        events = tuple(events)
        self._run.ledger.save(self.result.table, state, events)
        self.result.schema_update += events
        self.state = state

    def create(
        self,
        extract: Extract,
        after: TableState,
        events: Sequence[SchemaEvent],
        *,
        label: str = "",
        partition_by: Sequence[str] = (),
    ) -> None:
        shape, target, result = extract.shape, self.target, self.result
        require_unique(extract.rows, Key.of(shape.key_columns))
        casts = [Cast(c.name, c.type, target.stored_type(c.type)) for c in shape.columns]
        own = self._own_fields(shape, after)
        fields = [*(Field(cast.column, cast.stored) for cast in casts), *own]
        rows = align(extract.rows, casts)
        if after.write == "log":
            position = literal(f"{0:010d}:{label}")
            rows = rows.selectExpr("*", f"'insert' AS {OP}", f"{position} AS {POSITION}")
        created = SchemaEvent("created", action="create_table", note=f"{len(casts)} columns")
        events = (*events, created)
        result.steps += ["create the table", *(f"with {u}" for u in target.upgrades(fields, ()))]
        after = TableState(
            after.target,
            after.origin,
            shape=shape,
            names=after.names,
            reader=after.reader,
            position=after.position,
            retention_seconds=after.retention_seconds,
            write=after.write,
            scope=after.scope,
            digest=after.digest,
            reloads=after.reloads,
        )
        if not self._run.dry_run:
            tag = self._intend(Intent(after, events, tag=uuid4().hex))
            properties = {KEY_PROPERTY: _key_text(shape), SOURCE_PROPERTY: result.table}
            target.create(
                _as_fields(rows, fields), properties=properties, partition_by=partition_by, tag=tag
            )
        result.status, result.table_created, result.rows_written = "ok", True, extract.count
        self.record(self._marked(after), events)

    def carry(
        self,
        extract: Extract,
        found: Description,
        after: TableState,
        events: Sequence[SchemaEvent],
        *,
        label: str = "",
        fetch: Fetch | None = None,
        may_remove_most: bool = False,
    ) -> None:
        """`after` is the state to keep, as far as the caller knows it: its position above all."""
        shape, write = extract.shape, after.write or "merge"
        if POSITION in extract.rows.columns and (write, extract.coverage) != ("log", "history"):
            latest = latest_per_key(extract.rows, Key.of(shape.key_columns))
            extract = replace(extract, rows=latest.drop(POSITION))
        prepared = Preparer(
            self.target,
            found,
            self.state,
            self._settings,
            own_fields=self._own_fields(shape, after),
            fetch=None if write == "append" else fetch,
        ).prepare(extract)
        plan = prepared.plan
        if plan.stop:
            raise self._stop(plan, plan.stop)
        comparer = Comparer(prepared.key, self._settings, write, label)
        differences = comparer.batch(prepared.extract, prepared.stored)
        is_replaced = write == "merge" and not shape.key and differences is not None
        if differences and write == "merge" and not may_remove_most:
            removed = differences.deleted - (differences.written if is_replaced else 0)
            holds.check_removal(removed, lambda: count_live(prepared.stored))

        owed = prepared.backfill if fetch and write != "append" else ()
        outcome = {
            "shape": shape,
            "retired": plan.retired,
            "accepted": plan.accepted,
            "coerced": tuple(cast.column for cast in plan.casts if cast.lenient),
            "pending": (),
            "approved": (),
            "held": None,
        }
        if plan.changes or is_replaced:
            halfway = replace(self.state, **outcome, names=after.names, owed=owed, digest=None)  # type: ignore[arg-type]
            if extract.is_complete and after.position:
                halfway = replace(halfway, reload_owed="a read of all rows was interrupted")
            self._evolve(prepared, found, halfway, (*events, *plan.events), is_replaced=is_replaced)
            events = ()
        else:
            events = (*events, *plan.events)
        if not self._run.dry_run and found.properties.get(KEY_PROPERTY) != _key_text(shape):
            self.target.set_properties({KEY_PROPERTY: _key_text(shape)})

        after = replace(
            after,
            **outcome,  # type: ignore[arg-type]
            migration=self.state.migration,
            appends=self.state.appends,
            owed=() if extract.is_complete else owed,
            reload_owed=None,
        )
        self.write(None if is_replaced else differences, prepared.key, after, events)
        self._count(differences if is_replaced else None)
        self.result.rows_deleted += prepared.rows_dropped
        if after.owed and prepared.is_filled:
            self._backfill(prepared, comparer)

    def _stop(self, plan: Plan, message: str) -> TableError:
        is_news = set(plan.pending) != set(self.state.pending)
        self.record(replace(self.state, pending=plan.pending), plan.events if is_news else ())
        self.result.schema_update += () if is_news else plan.events
        return TableHeld(message) if plan.is_held else TableError(message)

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
        in_place = not is_replaced and all(target.supports(change) for change in plan.changes)
        upgrades = target.upgrades(plan.fields, plan.changes)
        events = (
            *(SchemaEvent("protocol", action="upgrade", note=each) for each in upgrades),
            *explain_migration(events, in_place=in_place, advice=target.advice_after_migration),
        )
        result.steps += describe_changes(
            prepared, upgrades, in_place=in_place, is_replaced=is_replaced
        )
        if not self._run.dry_run:
            if plan.changes:
                halfway = replace(halfway, migration=self._rollback_point(plan))
                self._intend(Intent(halfway, tuple(events), plan.basis, plan.changes))
            if in_place:
                target.alter(plan.changes)
            else:
                rows = prepared.extract.rows if is_replaced else prepared.stored
                target.rewrite(_as_fields(rows, plan.fields), plan.changes, basis=found.mark)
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
    ) -> None:
        """Data first, state second. A merge can be replayed; an append needs an intent."""
        if differences and not self._run.dry_run:
            rows = differences.rows
            if after.write == "merge":
                columns = [name for name in rows.columns if name not in (OP, POSITION)]
                self.target.merge(
                    rows, on=key.matches, columns=columns, operations=differences.counts
                )
            else:
                after = replace(after, appends=after.appends + 1)
                rows = _numbered(rows, after.appends) if after.write == "log" else rows.drop(OP)
                tag = self._intend(Intent(after, tuple(events), tag=uuid4().hex))
                self.target.append(rows, tag=tag)
        self.record(self._marked(after), events)
        self._count(differences)

    def _backfill(self, prepared: Prepared, comparer: Comparer) -> None:
        fill, names = prepared.fill, prepared.backfill
        differences = None
        if fill:
            self.result.steps.append(f"backfill {', '.join(names)} from {fill.count:,} rows")
            stored = prepared.stored if self._run.dry_run else self.target.read()
            differences = comparer.backfill(fill, stored)
        note = f"{differences.written:,} rows updated" if differences else None
        events = [SchemaEvent("backfilled", name, action="backfill", note=note) for name in names]
        self.write(differences, prepared.key, replace(self.state, owed=()), events if note else ())

    def _count(self, differences: Differences | None) -> None:
        if differences:
            self.result.status = "ok"
            self.result.rows_written += differences.written
            self.result.rows_deleted += differences.deleted

    def _intend(self, intent: Intent) -> str:
        self.record(replace(self.state, intent=intent))
        self._run.ledger.flush()
        return intent.tag or ""

    def _marked(self, state: TableState) -> TableState:
        found = self.target.describe()
        return replace(state, mark=found.mark if found else None, intent=None)

    def _own_fields(self, shape: Shape, state: TableState) -> list[Field]:
        if state.write == "log":
            return [Field(OP, "string"), Field(POSITION, "string")]
        is_marking = state.write == "merge" and shape.key and self._settings.on_delete == "mark"
        return [Field(DELETED_AT, "timestamp")] if is_marking else []


def count_live(rows: DataFrame) -> int:
    return (rows.where(f"{DELETED_AT} IS NULL") if DELETED_AT in rows.columns else rows).count()


def _key_text(shape: Shape) -> str:
    return json.dumps(list(shape.key), ensure_ascii=False)


def _as_fields(rows: DataFrame, fields: Sequence[Field]) -> DataFrame:
    present = [Field(name, type_) for name, type_ in rows.dtypes]
    return rows.selectExpr(
        *(
            f"{quote(field.name) if named(present, field.name) else f'CAST(NULL AS {field.type})'} "
            f"AS {quote(field.name)}"
            for field in fields
        )
    )


def _numbered(rows: DataFrame, append: int) -> DataFrame:
    """The append's number leads, so that the order holds across a restore or another reader."""
    position = f"concat('{append:010d}:', {POSITION}) AS {POSITION}"
    return rows.selectExpr(
        *(position if name == POSITION else quote(name) for name in rows.columns)
    )
