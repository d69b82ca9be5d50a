"""From a batch and a target to a plan, and the rows to carry it out with. Nothing is written."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.config.contract import Contract
from drift.errors import TableError
from drift.modes.base import WriteMode
from drift.planning.facts import Reload
from drift.replication.admission import admit
from drift.replication.hashed import stale_columns
from drift.replication.late_columns import with_late_columns
from drift.replication.naming import with_renames
from drift.replication.prepared import Prepared
from drift.replication.retypes import count_unconvertible, migrated, reshaped_for
from drift.replication.table import Table
from drift.replication.tenants.checks import require_alone
from drift.rows.casts import align_extract, convert, measure
from drift.rows.discards import Offence, enforce, without_columns
from drift.rows.keys import Key, surplus_rows
from drift.schema.changes import AddColumn, DropColumn, trace
from drift.schema.columns import ORIGINAL, Field, Shape, named
from drift.schema.events import SchemaEvent
from drift.schema.matches import Matching
from drift.schema.plan import Cast, Evidence, Fit, Plan, make_plan
from drift.schema.positions import DISPLACED
from drift.schema.spellings import is_respelt, spelt_like
from drift.schema.stops import Stop
from drift.schema.types import Verdict, judge
from drift.schema.unsettled import unsettled_columns
from drift.schema.variants import variants_among
from drift.source.protocol import Batch
from drift.spark.extract import Extract
from drift.spark.sql import quote
from drift.state.model import TableState
from drift.target.protocol import Description, Format
from drift.words import counted

_Read = Callable[[], DataFrame]  # the stored rows
_REHASHED = (
    "its hashing has changed, so it is read again; earlier versions of the target keep the old "
    "values until drift maintain expires them"
)


def prepare_new(target: Format, mode: WriteMode, batch: Batch, stop: Stop | None) -> Prepared:
    """For a table that does not exist yet, the plan adds every column."""
    shape, rows = batch.extract.shape, batch.extract.rows
    casts = tuple(Cast(c.name, c.type, target.stored_type(c.type)) for c in shape.columns)
    fields = (*(Field(c.column, c.stored) for c in casts), *mode.added_fields(shape))
    plan = Plan((), tuple(AddColumn(f.name, f.type) for f in fields), casts, stop=stop)
    return Prepared(mode, batch, None, plan, Key.of(shape.key_columns), lambda: rows.limit(0))


@dataclass(frozen=True)
class _Measured:
    """A plan that calls for no value which was not measured."""

    plan: Plan
    has_losses: bool = False  # some stored values would not survive its changes of type
    backfill: tuple[str, ...] = ()
    fill: Extract | None = None  # the source's values of `backfill`, if they were read


@dataclass(frozen=True)
class Preparation:
    """A batch, and all that decides how it fits a target that exists."""

    table: Table
    found: Description
    state: TableState
    contract: Contract
    mode: WriteMode
    batch: Batch
    others: Sequence[TableState] | None = None  # the other databases of a combined target
    has_model: bool = False  # it checks whole rows, so no column can be read alone
    rehashed: Sequence[str] = ()  # columns that are dropped, to be read again with other hashes

    def prepare(self) -> Prepared | Reload:
        """What another mode or other hashing has left is rewritten with the batch's own changes."""
        read, basis = cache(self.table.read), self.found.fields
        stale = stale_columns(self.state, self.mode, self.batch, read, basis)
        if not ((takes_over := self.mode.takes_over(basis)) or stale):
            return self._prepare(read)
        taken = (self._taken_over(read()) if takes_over else read()).drop(*stale)
        gone = [DropColumn(f.name) for f in basis if f.name not in taken.columns]
        own = self.mode.own_fields(self.batch.extract.shape)
        new = [
            AddColumn(f.name, f.type)
            for f in own
            if f.name in taken.columns and not named(basis, f.name)
        ]
        found = replace(self.found, fields=tuple(trace(basis, (*gone, *new))))
        prepared = replace(self, found=found, rehashed=stale)._prepare(
            lambda: taken, is_rewritten=True
        )
        if isinstance(prepared, Reload):
            return prepared
        plan, note = prepared.plan, f"the target is now {self.mode.contents}"
        events = (
            *(
                SchemaEvent(
                    "dropped",
                    c.column,
                    action="drop_column",
                    note=_REHASHED if c.column in stale else note,
                )
                for c in gone
            ),
            *(SchemaEvent("added", each.column, action="add_column", note=note) for each in new),
        )
        plan = replace(
            plan, basis=basis, changes=(*gone, *new, *plan.changes), events=(*events, *plan.events)
        )
        return replace(prepared, found=self.found, plan=plan)

    def _taken_over(self, stored: DataFrame) -> DataFrame:
        if tenant := self.table.executor.tenant:
            require_alone(tenant, self.mode)
        columns = (self.state.shape or self.batch.extract.shape).key_columns
        fields = self.found.fields
        has_key = columns and all(named(fields, column.name) for column in columns)
        key = Key.of(columns, fields) if has_key else None
        return self.mode.taken_over(stored, self.batch, key)

    def _prepare(self, read: _Read, *, is_rewritten: bool = False) -> Prepared | Reload:
        state, mode, name = self.state, self.mode, self.table.target.name
        admitted = admit(
            self.batch.extract,
            self.found.fields,
            state,
            self.contract,
            mode,
            others=self.others,
            target=self.table.target,
            rehashed=self.rehashed,
            is_replayed=self.batch.is_replayed,
        )
        extract, matching, shape = admitted.extract, admitted.matching, admitted.extract.shape
        if isinstance(measured := self._measure(extract, matching, read), Reload):
            return measured
        plan, wanted, fill = measured.plan, measured.backfill, measured.fill
        key = Key.of(shape.key_columns, plan.fields)
        if plan.stop:
            batch = replace(self.batch, extract=extract)
            return Prepared(mode, batch, self.found, plan, key, read)
        if fill and any(cast.discard and cast.column in wanted for cast in plan.casts):
            return Reload("a backfill holds values that the contract discards", "changed")

        extract = align_extract(self._without_misfits(extract, plan), plan.casts)
        if extract.is_complete:
            require_unique(extract.rows, key, plan)
        withheld, reshaped = admitted.withheld, cache(lambda: reshaped_for(read(), plan, shape))
        if plan.changes:  # Once they are made, the target has other columns to read.
            reshaped()
        news = (d.event(how) for d, how in withheld.items() if d.column not in state.withheld)
        unsettled = unsettled_columns(
            matching.matches,
            wanted,
            synced=state.shape,
            earlier=state.unsettled,
            # A feed's changes from before the column came are still to be written.
            last_write=state.appends + (extract.coverage == "history"),
        )
        is_rewritten |= is_respelt(plan, [other.shape for other in self.others or ()])
        prepared = Prepared(
            mode,
            replace(self.batch, extract=extract, unsettled=unsettled),
            self.found,
            replace(plan, events=(*plan.events, *news)),
            key,
            cache(lambda: reshaped().table()),
            backfill=wanted,
            fill=fill and align_extract(fill, plan.casts),
            is_filled=extract.is_complete or self._can_backfill(shape),
            withheld=tuple(drift.column for drift in withheld),
            is_rewritten=is_rewritten,
        )
        if plan.retypes and not mode.forgets_stored(shape):
            # A change in place takes no values from the source, so they must show as differences.
            is_in_place = (
                not (is_rewritten or plan.folds) and self.table.assess(prepared).is_in_place
            )
            if measured.has_losses or (wanted and not is_in_place):
                prepared = migrated(
                    prepared, reshaped(), has_losses=measured.has_losses, table=name
                )
        if mode.can_backfill:
            return prepared
        return with_late_columns(
            prepared, matching, state, has_model=self.has_model, is_displaced=self._is_displaced
        )

    @property
    def _is_displaced(self) -> bool:
        since, batch = self.state.revision, self.batch
        is_reload = batch.read_columns and batch.extract.is_complete
        if not (is_reload and since and since != self.found.revision):
            return False
        return self.table.interference(since) == DISPLACED

    def _measure(self, extract: Extract, matching: Matching, read: _Read) -> _Measured | Reload:
        """Plan, and plan again as long as a plan calls for values that were not yet measured."""
        shape, mode = extract.shape, self.mode
        doubtful = {
            name: (incoming, kept)
            for name, (incoming, kept) in matching.mismatched.items()
            if judge(stored=kept, incoming=incoming) is not Verdict.SAFE
        }
        fits = measure(extract.rows, doubtful) if extract.count else {}
        read_ahead = self.batch.read_ahead if doubtful else None
        if read_ahead and (ahead := read_ahead(doubtful, if_filled=True)):
            fits = _with_fill(fits, ahead, shape, doubtful)
        evidence = self._evidence(shape, fits)
        fetch = self.batch.read_columns if mode.can_backfill and not extract.is_complete else None
        fill: Extract | None = None
        fetched: tuple[str, ...] = ()
        checked: object = ()
        while not (plan := self._plan(matching, evidence, shape)).stop:
            if plan.retypes != checked and not mode.forgets_stored(shape):
                checked = plan.retypes
                losses = count_unconvertible(reshaped_for(read(), plan, shape), plan)
                evidence = replace(evidence, unconvertible=losses)
                continue
            wanted = self._to_backfill(matching, plan)
            if fetch and (reload := _unstable_key(plan, shape, wanted)):
                return reload
            if not (fetch and self._can_backfill(shape)) or set(wanted) <= set(fetched):
                return _Measured(plan, bool(evidence.unconvertible), wanted, fill)
            if self.has_model:
                return Reload.for_model(wanted)
            added = {c.column for c in plan.changes if isinstance(c, AddColumn)}
            fill, fetched = fetch(wanted, if_filled=set(wanted) <= added), wanted
            if fill:
                evidence = replace(evidence, fits=_with_fill(fits, fill, shape, doubtful))
        return _Measured(plan)

    def _evidence(self, shape: Shape, fits: Mapping[str, Fit]) -> Evidence:
        state = self.state
        variants = state.variants if state.shape else variants_among(self.found.fields, shape)
        for name, each in (pair for other in self.others or () for pair in other.variants.items()):
            variants = variants | {name: tuple(dict.fromkeys((*each, *variants.get(name, ()))))}
        waiting = state.still_waiting(self.mode.settings.fail_once_wait, datetime.now(UTC))
        return Evidence(fits, (), state.pending, state.accepted, state.approved, variants, waiting)

    def _can_backfill(self, shape: Shape) -> bool:
        mode, can_read = self.mode, self.batch.read_columns and shape.key
        return bool(can_read and mode.can_backfill and mode.settings.backfill)

    def _without_misfits(self, extract: Extract, plan: Plan) -> Extract:
        offences = [
            Offence(cast.column, f"NOT {fits}", "data_type", cast.discard, f"no {cast.stored}")
            for cast in plan.casts
            if cast.discard
            for fits in [
                convert(quote(cast.column), source=cast.incoming, target=cast.stored).exact
            ]
        ]
        extract = enforce(extract, offences, table=self.table.target.name)
        return without_columns(extract, [ORIGINAL])

    def _plan(self, matching: Matching, evidence: Evidence, shape: Shape) -> Plan:
        plan = make_plan(
            matching,
            evidence,
            self.mode.settings,
            stored_type=self.table.target.stored_type,
            key=shape.key,
            data_type=self.contract.data_type,
            is_shared=self.others is not None,
        )
        lacking = (f for f in self.mode.added_fields(shape) if not named(plan.basis, f.name))
        before = (replace(m.previous, name=m.column.name) for m in matching.matches if m.previous)
        plan = spelt_like(plan, tuple(before), json_fields=self.batch.json_fields)
        plan = replace(plan, changes=(*plan.changes, *(AddColumn(f.name, f.type) for f in lacking)))
        if plan.stop:
            return plan
        return with_renames(plan, self.found, self.mode.settings, self.table.target.spelling)

    def _to_backfill(self, matching: Matching, plan: Plan) -> tuple[str, ...]:
        """Of the source's own columns: one that is made from nested data cannot be read alone."""
        return tuple(
            match.column.name
            for match in matching.matches
            if match.column.declared
            if match.column.name in plan.backfill
            or (match.previous and match.previous.name in self.state.to_backfill)
        )


def require_unique(rows: DataFrame, key: Key, plan: Plan | None = None) -> None:
    """The source's own check of a key does not hold once we fold or coerce its values."""
    is_coerced = plan and any(cast.lenient and cast.column in key.names for cast in plan.casts)
    if (is_coerced or any(key.collations)) and (surplus := surplus_rows(rows, key)):
        remedy = (
            "Correct the keys, or set on_schema_drift_action: migrate_target."
            if is_coerced
            else "If that lasts, name another primary_key."
        )
        raise TableError(
            f"Keys collide: {counted(surplus, 'row')} would get the same ({', '.join(key.names)}) "
            f"as another in the target. Nothing was written. {remedy}",
            Code.VALUES_DO_NOT_FIT,
        )


def _unstable_key(plan: Plan, shape: Shape, backfill: Collection[str]) -> Reload | None:
    if altered := [name for name in shape.key if name in backfill]:
        return Reload(f"the values of the key column {altered[0]} may have been altered", "changed")
    if any(cast.lenient and cast.column in shape.key for cast in plan.casts):
        return Reload("a coerced key may collide with any other", "doubt")
    return None


def _with_fill(
    fits: Mapping[str, Fit], fill: Extract, shape: Shape, doubtful: Mapping[str, tuple[str, str]]
) -> dict[str, Fit]:
    if not set(fill.shape.columns) <= set(shape.columns):
        raise TableError(
            "A column changed its type between two reads. The next run tries again.",
            Code.PASSING_FAILURE,
        )
    more = measure(fill.rows, doubtful)
    return {name: fits.get(name, Fit()) + more.get(name, Fit()) for name in doubtful}
