"""From a batch and a target to a plan, and the rows to carry it out with. Nothing is written."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pyspark.sql import DataFrame

from drift.codes import Code
from drift.config import TableSettings
from drift.config.contract import Contract
from drift.errors import TableError
from drift.modes.base import WriteMode
from drift.planning.facts import Reload, ReloadNeeded
from drift.replication.hashed import stale_columns
from drift.replication.late_columns import with_late_columns
from drift.replication.prepared import Prepared
from drift.rows.casts import align_extract, convert, measure
from drift.rows.discards import Offence, enforce, without_columns
from drift.rows.keys import Key, surplus_rows
from drift.rows.reshape import Reshaped, reshape
from drift.schema.changes import AddColumn, DropColumn, trace
from drift.schema.columns import ORIGINAL, Field, Shape, named
from drift.schema.contracts import rule_on_columns
from drift.schema.events import Drift, SchemaEvent
from drift.schema.matches import Matching, match_columns
from drift.schema.plan import Cast, Evidence, Fit, Plan, make_plan
from drift.schema.stops import Stop
from drift.schema.types import Verdict, holds, judge
from drift.schema.variants import variants_among
from drift.source.protocol import Batch
from drift.spark.extract import Extract
from drift.spark.sql import quote
from drift.state.model import TableState
from drift.target.protocol import Description, Target
from drift.words import counted

_REHASHED = (
    "its hashing has changed, so it is read again; earlier versions of the target keep the old "
    "values until drift maintain expires them"
)


def prepare_new(target: Target, mode: WriteMode, batch: Batch, stop: Stop | None) -> Prepared:
    """For a table that does not exist yet, the plan adds every column."""
    shape, rows = batch.extract.shape, batch.extract.rows
    casts = tuple(Cast(c.name, c.type, target.stored_type(c.type)) for c in shape.columns)
    fields = (*(Field(c.column, c.stored) for c in casts), *mode.added_fields(shape))
    plan = Plan((), tuple(AddColumn(f.name, f.type) for f in fields), casts, stop=stop)
    return Prepared(mode, batch, None, plan, Key.of(shape.key_columns), rows.limit(0))


@dataclass(frozen=True)
class Preparer:
    target: Target
    found: Description
    state: TableState
    contract: Contract
    mode: WriteMode
    batch: Batch
    others: Sequence[TableState] | None = None  # the other databases of a combined target

    def prepare(self) -> Prepared:
        """What another mode or other hashing has left is rewritten with the batch's own changes."""
        stored, basis = self.target.read(), self.found.fields
        stale = stale_columns(self.state, self.mode, self.batch, stored, basis)
        taken = self.mode.taken_over(stored, self.batch)
        if taken is None and not stale:
            return self._prepare(stored)
        taken = (stored if taken is None else taken).drop(*stale)
        gone = [DropColumn(f.name) for f in basis if f.name not in taken.columns]
        own = self.mode.own_fields(self.batch.extract.shape)
        new = [
            AddColumn(f.name, f.type)
            for f in own
            if f.name in taken.columns and not named(basis, f.name)
        ]
        found = replace(self.found, fields=tuple(trace(basis, (*gone, *new))))
        prepared = replace(self, found=found)._prepare(taken, is_rewritten=True)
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
        return replace(prepared, found=self.found, plan=plan, is_rewritten=True)

    def _prepare(self, stored: DataFrame, *, is_rewritten: bool = False) -> Prepared:
        """Plan, and plan again as long as a plan calls for values that were not yet measured."""
        extract, matching, withheld = self._admit(self.batch.extract)
        state, shape, mode = self.state, extract.shape, self.mode
        doubtful = {
            name: (incoming, stored)
            for name, (incoming, stored) in matching.mismatched.items()
            if judge(stored=stored, incoming=incoming) is not Verdict.SAFE
        }
        fits = measure(extract.rows, doubtful) if extract.count else {}
        variants = state.variants if state.shape else variants_among(self.found.fields, shape)
        for name, each in (pair for other in self.others or () for pair in other.variants.items()):
            variants = variants | {name: tuple(dict.fromkeys((*each, *variants.get(name, ()))))}
        waiting = state.still_waiting(mode.settings.fail_once_wait, datetime.now(UTC))
        evidence = Evidence(
            fits, (), state.pending, state.accepted, state.approved, variants, waiting
        )
        is_replaced = mode.replaces_all(shape)
        fetch = self.batch.read_columns if mode.can_backfill else None
        can_fetch = bool(fetch and shape.key and self.mode.settings.backfill)
        fill: Extract | None = None
        fetched: tuple[str, ...] = ()
        checked: object = ()
        while True:
            plan = self._plan(matching, evidence, shape)
            key = Key.of(shape.key_columns, plan.fields)
            if plan.stop:
                batch = replace(self.batch, extract=extract)
                return Prepared(mode, batch, self.found, plan, key, stored)
            reshaped = reshape(stored, plan, longest=_room(shape))
            if plan.retypes != checked and not is_replaced:
                checked = plan.retypes
                evidence = replace(evidence, unconvertible=_losses(reshaped, plan))
                continue
            wanted = self._to_backfill(matching, plan)
            if extract.is_complete or not fetch:
                break
            _require_stable_key(plan, shape, wanted)
            if not can_fetch or set(wanted) <= set(fetched):
                break
            added = {c.column for c in plan.changes if isinstance(c, AddColumn)}
            fill, fetched = fetch(wanted, if_filled=set(wanted) <= added), wanted
            if fill:
                evidence = replace(evidence, fits=_with_fill(fits, fill, shape, doubtful))

        if fill and any(cast.discard and cast.column in wanted for cast in plan.casts):
            reason = "a backfill holds values that the contract discards"
            raise ReloadNeeded(Reload(reason, "changed"))
        extract = align_extract(self._without_misfits(extract, plan), plan.casts)
        fill = fill and align_extract(fill, plan.casts)
        if extract.is_complete:
            require_unique(extract.rows, key, plan)
        news = (d.event(how) for d, how in withheld.items() if d.column not in state.withheld)
        prepared = Prepared(
            mode,
            replace(self.batch, extract=extract, unsettled=wanted),
            self.found,
            replace(plan, events=(*plan.events, *news)),
            key,
            reshaped.table(),
            backfill=wanted,
            fill=fill,
            is_filled=extract.is_complete or can_fetch,
            withheld=tuple(drift.column for drift in withheld),
        )
        # A change in place takes no values from the source, so they must show as differences.
        is_rewritten |= bool(plan.folds) or not all(map(self.target.supports, plan.changes))
        if (
            not is_replaced
            and plan.retypes
            and (evidence.unconvertible or (wanted and is_rewritten))
        ):
            prepared = self._migrated(prepared, reshaped, has_losses=bool(evidence.unconvertible))
        return (
            prepared if mode.can_backfill else with_late_columns(prepared, matching, state.permit)
        )

    @property
    def _rename_policy(self) -> TableSettings:
        settings = self.mode.settings
        if self.others is not None:  # A renamed column stays, with what only the lake has.
            is_dropping = settings.drop_extra_columns and not self.mode.follows_renames
            return settings.model_copy(update={"drop_extra_columns": is_dropping})
        if settings.on_rename == "add_column" and self.mode.follows_renames:
            return settings.model_copy(update={"on_rename": "follow"})
        return settings

    def _admit(self, extract: Extract) -> tuple[Extract, Matching, dict[Drift, str]]:
        """Match the columns, less the new ones that the contract keeps out."""
        state, contract = self.state, self.contract

        shapes = (other.shape for other in self.others or () if other.shape)
        in_use = {name.lower() for shape in shapes for name in shape.names}

        def match(shape: Shape) -> Matching:
            return match_columns(
                shape,
                synced=state.shape,
                retired=state.retired,
                fields=self.found.fields,
                policy=self._rename_policy,
                in_use=None if self.others is None else in_use,
            )

        matching = match(extract.shape)
        ruling = rule_on_columns(
            matching,
            shape=extract.shape,
            synced=state.shape,
            columns=contract.columns,
            data_type=contract.data_type,
            approved=state.approved,
        )
        if ruling.withheld:
            offences = [
                Offence(d.column, has_value, d.contract or "", mode, "a new column")
                for d, mode in ruling.withheld.items()
                for has_value in [f"{quote(d.column)} IS NOT NULL"]
            ]
            extract = enforce(extract, offences, table=self.target.name)
            extract = without_columns(extract, [drift.column for drift in ruling.withheld])
            matching = match(extract.shape)
        refused = (*ruling.refused, *matching.refused)
        return extract, replace(matching, refused=refused), ruling.withheld

    def _without_misfits(self, extract: Extract, plan: Plan) -> Extract:
        offences = [
            Offence(cast.column, f"NOT {fits}", "data_type", cast.discard, f"no {cast.stored}")
            for cast in plan.casts
            if cast.discard
            for fits in [
                convert(quote(cast.column), source=cast.incoming, target=cast.stored).exact
            ]
        ]
        extract = enforce(extract, offences, table=self.target.name)
        return without_columns(extract, [ORIGINAL])

    def _plan(self, matching: Matching, evidence: Evidence, shape: Shape) -> Plan:
        plan = make_plan(
            matching,
            evidence,
            self.mode.settings,
            stored_type=self.target.stored_type,
            key=shape.key,
            data_type=self.contract.data_type,
            is_shared=self.others is not None,
        )
        lacking = (f for f in self.mode.added_fields(shape) if not named(plan.basis, f.name))
        return replace(plan, changes=(*plan.changes, *(AddColumn(f.name, f.type) for f in lacking)))

    def _to_backfill(self, matching: Matching, plan: Plan) -> tuple[str, ...]:
        """Of the source's own columns: one that is made from nested data cannot be read alone."""
        return tuple(
            match.column.name
            for match in matching.matches
            if match.column.declared
            if match.column.name in plan.backfill
            or (match.previous and match.previous.name in self.state.to_backfill)
        )

    def _migrated(self, prepared: Prepared, reshaped: Reshaped, *, has_losses: bool) -> Prepared:
        """Put the source's values into the rewrite itself, and refuse if any value is lost."""
        source = prepared.batch.extract if prepared.batch.extract.is_complete else prepared.fill
        gone: list[str] = []
        # A log keeps what each value was; a table takes what it is.
        if source and source.is_complete and self.mode.overwrites:
            reshaped = reshaped.overlaid(source.rows, prepared.key)
            if self.mode.settings.on_delete == "delete":
                gone = [name for name in reshaped.losses if name in source.rows.columns]
        lost = reshaped.count_losses() if has_losses else {}
        types = {change.column: change.type for change in prepared.plan.retypes}
        if kept := {name: count for name, count in lost.items() if name not in gone}:
            listing = ", ".join(
                f"{counted(count, 'value')} of {name} in it would not convert exactly to "
                f"{types[name]}"
                for name, count in kept.items()
            )
            raise TableError(
                f"Cannot migrate {self.target.name}: {listing}, and the source cannot replace "
                "them. Nothing was written. Correct or delete those rows in the target, or keep "
                "both kinds of value with type_overrides to string.",
                Code.VALUES_DO_NOT_FIT,
            )
        stored = reshaped.table(dropping_lost=gone if lost else ())
        dropped = reshaped.rows.count() - stored.count() if lost else 0
        return replace(prepared, stored=stored, rows_dropped=dropped)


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


def _require_stable_key(plan: Plan, shape: Shape, backfill: Collection[str]) -> None:
    if altered := [name for name in shape.key if name in backfill]:
        reason = f"the values of the key column {altered[0]} may have been altered"
        raise ReloadNeeded(Reload(reason, "changed"))
    if any(cast.lenient and cast.column in shape.key for cast in plan.casts):
        raise ReloadNeeded(Reload("a coerced key may collide with any other", "doubt"))


def _room(shape: Shape) -> dict[str, int]:
    texts = {c.name: c.declared.length for c in shape.columns if c.declared and c.declared.is_text}
    return {name: length for name, length in texts.items() if length and length > 0}


def _losses(reshaped: Reshaped, plan: Plan) -> dict[str, int]:
    is_sure = all(each.type != "string" and holds(each.type, each.stored) for each in plan.retypes)
    return {} if is_sure and not plan.folds else reshaped.count_losses()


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
