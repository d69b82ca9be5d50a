"""One table's state, and every way in which it can change."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar
from uuid import uuid4

from drift.codes import Code
from drift.schema.columns import Column, Shape
from drift.schema.events import Drift, SchemaEvent
from drift.schema.plan import Plan
from drift.schema.positions import REPLAYED, NamedColumns, Revision
from drift.state.ledger import Ledger
from drift.state.model import (
    ERASED,
    Columns,
    EarlierKey,
    Failure,
    GuardDigests,
    Intent,
    Load,
    Migration,
    Outcome,
    Permit,
    Progress,
    TableState,
)
from drift.state.proofs import Proofs, ProvenRange, RowCounts, after_ddl, total
from drift.state.waiting import Kept, LastStop

_About = TypeVar("_About", Drift, SchemaEvent)
_MOST_SUSPECTS = 16


class TableStore:
    """`state` is what the ledger holds. The events that are saved are added to `told`."""

    def __init__(
        self, ledger: Ledger, name: str, state: TableState, told: list[SchemaEvent] | None = None
    ) -> None:
        self.ledger, self.name, self.state = ledger, name, state
        self._told, self._new_writer_id = [] if told is None else told, uuid4().hex
        self._is_detached = False

    def detach(self) -> None:
        """From here on `state` changes in memory alone, and no event is recorded or told."""
        self._is_detached = True

    @property
    def writer_id(self) -> str:
        return self.state.writer_id or self._new_writer_id

    # Decisions

    def advance(self, progress: Progress, events: Sequence[SchemaEvent]) -> None:
        """Nothing changed. The position moves all the same, or cleanup would overtake it."""
        self._save(self.after(Outcome(progress=progress)), events)

    def stop(self, pending: tuple[Drift, ...], events: Sequence[SchemaEvent]) -> None:
        """Drift stops the table. Every run tells of it, and only the first records it."""
        state = self.state
        is_news = set(pending) != set(state.pending)
        # Rounded up, so that a message can name the very second at which a wait ends.
        now = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
        kept = (each for each in state.failures if each.drift in pending)
        new = (Failure(drift, now) for drift in pending if drift not in state.pending)
        self._change(events if is_news else (), pending=pending, failures=(*kept, *new))
        self._told += () if is_news else events

    def remember(self, names: NamedColumns, events: Sequence[SchemaEvent] = ()) -> None:
        """`names` now records the columns that were approved, so their approvals are used up."""
        approved = tuple(drift for drift in self.state.approved if not drift.exclusion)
        self._change(events, names=names, approved=approved)

    def hold(self, code: Code, reason: str, asked: Permit) -> None:
        self._change(held=reason, held_code=code, asked=asked)

    def note_stop(self, stop: LastStop | None) -> None:
        """A table that has nothing on record gets no record for this."""
        state = self.state
        if stop != state.last_stop and (state.revision or state.load or state.pending):
            self._change(last_stop=stop)

    def keep(self, kept: Kept | None) -> None:
        self._change(kept=kept)

    def note_part_names(self, names: tuple[str, ...]) -> None:
        self._change(part_names=names)

    def retire(self, code: Code, question: str | None, events: Sequence[SchemaEvent]) -> None:
        """The table is gone from the source. With a `question`, a person has the last word."""
        permit = Permit(retires=True)
        values = {"asked": permit} if question else {"permit": permit}
        self._change(events, held=question, held_code=code, pending=(), failures=(), **values)

    def require_reload(self, reason: str, events: Sequence[SchemaEvent] = ()) -> None:
        self._change(events, intent=None, reload_due=reason)

    def note_gap_told(self) -> None:
        self._change(untold_gap=None)

    def narrow_doubt(self, columns: tuple[str, ...]) -> None:
        """A look at the target has cleared all doubtful columns but these."""
        self._change(doubtful_columns=columns)

    def note_proofs(self, proofs: Proofs) -> None:
        self._change(proofs=proofs, suspects={})
        self.note_counts(total([each.counts for each in proofs]))

    def note_counts(self, counts: RowCounts | None) -> None:
        """The ranges that proofs have counted may be older than the last count of all rows."""
        if counts and not (self.state.counts and self.state.counts.at > counts.at):
            self._change(counts=counts)

    def note_verified(self, at: datetime, *, rows: int | None = None) -> None:
        """All rows were found to be as in the source, or made so, by a proof that began then."""
        self._change(proofs=(ProvenRange(at, rows=rows),), suspects={})

    def note_checksum(self, checksum: str | None) -> None:
        self._change(checksum=checksum)

    def note_suspects(self, digest: str, since: str) -> None:
        """A sync and a verify have other digests, and so has each child table."""
        newest = list((self.state.suspects | {digest: since}).items())[-_MOST_SUSPECTS:]
        self._change(suspects=dict(newest))

    def note_no_old_deletes(self) -> None:
        if self.state.keeps_old_deletes:
            self._change(keeps_old_deletes=False)

    def note_keys(self, *, are_plain: bool | None) -> None:
        """It holds for the stored keys and for those that are about to be written."""
        if are_plain != self.state.has_plain_keys:
            self._change(has_plain_keys=are_plain)

    def note_names(self, names: dict[str, str]) -> None:
        """They hold for the target once the steps that are about to begin are done."""
        if names != self.state.stored_names:
            self._change(stored_names=names)

    def forget(self) -> None:
        """Nothing that is known holds for the target that is there now."""
        new = self.state.moved_to(self.state.unwritten())
        # Those were about the target that is there now, which an earlier adoption has looked at.
        self._save(replace(new, approved=tuple(d for d in self.state.approved if d.guarded_by)))

    def take_over(self, columns: Columns, revision: Revision, writer_id: str | None) -> None:
        """A target goes on record as it was found."""
        self._change(**vars(columns), revision=revision, writer_id=writer_id)

    def note_guard(self, digests: GuardDigests, *, needs_all_rows: bool = False) -> None:
        """The lake has no value that this guard forbids."""
        state = replace(
            self.state,
            guarded_by=digests,
            pending=tuple(drift for drift in self.state.pending if not drift.guarded_by),
            failures=tuple(each for each in self.state.failures if not each.drift.guarded_by),
            approved=tuple(drift for drift in self.state.approved if not drift.guarded_by),
            scope=None if needs_all_rows else self.state.scope,
        )
        if state.revision:
            self._save(state)
        self.state = state  # A new table goes on record with its first write.

    def note_hashes(self, columns: Iterable[Column]) -> None:
        """They go on record with the first write."""
        self.state = replace(self.state, others_hashes=tuple(dict.fromkeys(columns)))

    def forget_batches(self) -> None:
        self._change(recent_batches=())

    def forget_replay(self) -> None:
        position = {k: v for k, v in (self.state.position or {}).items() if k != REPLAYED}
        self._change(position=position or None)

    def forget_child(self, child: str, event: SchemaEvent) -> None:
        self._change([event], children={n: c for n, c in self.state.children.items() if n != child})

    def claim(self) -> None:
        """The writer's id is durable here before the target carries it."""
        if not self.state.writer_id:
            self._change(writer_id=self.writer_id)
            self.ledger.flush()

    # Writes. One that a replay would get wrong begins with an intent.

    def begin_create(self, outcome: Outcome) -> str:
        """Returns the tag by which the commit will be known."""
        # A kill may leave an empty table that carries the id, which the next run must know.
        self.state = replace(self.state, writer_id=self.writer_id)
        after = replace(self.after(outcome), migration=None)
        return self._begin(Intent(after, outcome.events, tag=uuid4().hex))

    @staticmethod
    def begin_append(outcomes: Mapping["TableStore", Outcome], tag: str) -> None:
        """For one table, or for all those that share the commit."""
        for store, outcome in outcomes.items():
            after = replace(store.after(outcome), appends=store.state.appends + 1)
            store._change(intent=Intent(after, outcome.events, tag=tag))
        next(iter(outcomes)).ledger.flush()

    def begin_migration(self, outcome: Outcome, plan: Plan, *, pinned: str) -> None:
        columns = tuple(change.column for change in plan.retypes)
        before = replace(self.state, migration=None, last_stop=None, kept=None, part_names=())
        point = Migration(datetime.now(UTC), columns, pinned, plan.basis, plan.fields, before)
        after = replace(self.after(outcome), migration=point)
        self._begin(Intent(after, outcome.events, plan.basis, plan.changes))

    def begin_schema_change(self, outcome: Outcome, plan: Plan, *, described: str) -> None:
        """A rollback would undo this change too, so from here on it is refused."""
        point = self.state.migration
        point = point and replace(point, blocked_by=point.blocked_by or described)
        after = replace(self.after(outcome), migration=point)
        self._begin(Intent(after, outcome.events, plan.basis, plan.changes))

    def begin_removal(self, columns: Columns, plan: Plan) -> None:
        """What waits goes on waiting. The version that a rollback returns to has the values."""
        point, reason = self.state.migration, "the removal of excluded or hashed values"
        point = point and replace(point, blocked_by=point.blocked_by or reason)
        after = replace(self.state, **vars(columns), migration=point, digest=None)
        self._begin(Intent(after, plan.events, plan.basis, plan.changes))

    def finish(self, outcome: Outcome, revision: Revision | None, *, writes: int = 0) -> None:
        """A write is in the target. If it had an intent, that says what is true now."""
        done = self.state.intent or Intent(self.after(outcome), outcome.events)
        after = replace(done.after, writes=self.state.writes + writes)
        # Changes may have been kept since the intent, while the target was down.
        after = replace(after, kept=self.state.kept, part_names=self.state.part_names)
        self._save(replace(after, revision=revision, intent=None, checksum=None), done.events)

    def note_maintained(self) -> None:
        self._change(writes=0)

    def abandon(self, events: Sequence[SchemaEvent] = ()) -> None:
        """The intent never reached the target."""
        self._change(events, intent=None)

    def begin_staging(self, load: Load) -> None:
        self._change(load=load)

    def end_staging(self) -> None:
        self._change(load=None)

    def confirm_load(self, progress: Progress) -> None:
        self._change(**vars(progress), reload_due=None)
        self.ledger.flush()

    def fall_behind(self, *, appends: int) -> None:
        """The log has more appends than are on record, so the position is not its own either."""
        due = "the log has entries that the control table does not know"
        due_now = self.state.reload_due or (due if self.state.revision else None)
        self._change(appends=appends, position=None, reload_due=due_now)

    def count_quarantined(self, rows: int) -> None:
        self._change(quarantined=rows)

    def erase(self, events: Sequence[SchemaEvent]) -> None:
        """The earlier version that a rollback returns to has the erased rows."""
        earlier = tuple(
            replace(each, has_erasures=True, proofs=(), load=load)
            for each in self.state.earlier_targets
            # Proofs and loads cut a table at keys, which may be erased ones.
            for load in [each.load and replace(each.load, bounds=())]
        )
        self._change(events, migration=None, earlier_targets=earlier, last_stop=None)
        self.ledger.flush()

    def erase_whole(self) -> None:
        """Its database has left. Should that return, its position would skip the erased rows."""
        state = replace(_settled(self.state), held=None, asked=Permit(), permit=Permit())
        due = ERASED if state.revision or state.reload_due else None
        self._save(replace(state, reload_due=due, position=None, checksum=None, counts=None))

    def roll_back(
        self, migration: Migration, revision: Revision | None, events: Sequence[SchemaEvent]
    ) -> None:
        """All goes back, but for what counts on and what concerns other tables."""
        kept = ("writer_id", "appends", "names", "children", "quarantined", "batches")
        own = {name: getattr(self.state, name) for name in (*kept, "kept", "part_names")}
        before = replace(migration.before, **own)
        accepted = tuple(d for d in before.accepted if d.column not in migration.columns)
        before = replace(_settled(before), permit=Permit(), accepted=accepted)
        self._save(replace(before, revision=revision, digest=None), events)

    def after(self, outcome: Outcome) -> TableState:
        """What is true once the outcome is on record."""
        state = self.state
        if outcome.progress:
            proofs = self._proofs_after(outcome, outcome.progress)
            state = replace(state, **vars(outcome.progress), proofs=proofs, last_stop=None)
        if outcome.columns:
            state = replace(state, earlier_keys=_earlier_keys(state, outcome.columns.shape))
            state = replace(state, **vars(outcome.columns), reload_due=outcome.reload_due)
            permit = state.permit if outcome.reload_due else Permit()
            state = replace(_settled(state), held=None, asked=Permit(), permit=permit)
        if outcome.is_complete:
            state = replace(state, doubtful_columns=(), keeps_old_deletes=False)
        if outcome.recent_batches is not None:
            state = replace(state, recent_batches=outcome.recent_batches)
        if outcome.counts:
            state = replace(state, counts=outcome.counts)
        if outcome.partitioning:
            state = replace(state, partitioning=outcome.partitioning)
        if outcome.lost_changes:
            state = replace(state, reloads=(*state.recent_reloads, datetime.now(UTC)))
        return replace(state, batches=state.batches + outcome.has_discards)

    def _proofs_after(self, outcome: Outcome, progress: Progress) -> Proofs:
        """DDL goes on record together with the proof that it calls for."""
        state, now = self.state, datetime.now(UTC)
        if outcome.is_complete and not self.ledger.is_read_only:
            return (ProvenRange(now, is_proven=outcome.is_compared),)
        proofs = state.proofs or (ProvenRange(now, is_proven=False),)
        return after_ddl(proofs) if state.calls_for_proof(progress) else proofs

    def _begin(self, intent: Intent) -> str:
        self._change(intent=intent)
        self.ledger.flush()
        return intent.tag or ""

    def _change(self, events: Sequence[SchemaEvent] = (), **values: Any) -> None:
        self._save(replace(self.state, **values), events)

    def _save(self, state: TableState, events: Sequence[SchemaEvent] = ()) -> None:
        for gap in (each for each in events if (each.kind, each.action) == ("gap", "fail_once")):
            state = replace(state, untold_gap=state.untold_gap or gap.detail)
        if not self._is_detached:
            self._keep(state, events)
            self._told += events
        self.state = state

    def _keep(self, state: TableState, events: Sequence[SchemaEvent]) -> None:
        self.ledger.save(self.name, state, events)


class ChildStore(TableStore):
    """A child table's state, drift and events live in its parent's, under `child.column`."""

    def __init__(
        self, parent: TableStore, child: str, state: TableState, told: list[SchemaEvent]
    ) -> None:
        above = parent.state
        pending, approved = (drifts_of(d, child, above) for d in (above.pending, above.approved))
        failures = tuple(
            Failure(drift, each.at)
            for each in above.failures
            for drift in drifts_of([each.drift], child, above)
        )
        state = replace(state, pending=pending, failures=failures, approved=approved)
        super().__init__(parent.ledger, child.lower(), state, told)
        self._parent = parent

    def _keep(self, state: TableState, events: Sequence[SchemaEvent]) -> None:
        # After its JSON column was renamed, the record of its target has another name.
        before = self._parent.state.children.items()
        children = {n: c for n, c in before if n == self.name or c.target != state.target}
        children[self.name] = state
        self._parent._change([in_child(each, self.name) for each in events], children=children)


def _earlier_keys(state: TableState, now: Shape | None) -> tuple[EarlierKey, ...]:
    if not ((before := state.shape) and before.key and now):
        return state.earlier_keys
    has_ids = before.identity == now.identity
    old, new = (
        {(has_ids and c.column_id) or c.name.lower() for c in each.key_columns}
        for each in (before, now)
    )
    if old == new:
        return state.earlier_keys
    key = replace(before, columns=before.key_columns)
    return (*state.earlier_keys, EarlierKey(key, state.appends))


def _settled(state: TableState) -> TableState:
    return replace(state, pending=(), failures=(), approved=())


def in_child(about: _About, child: str) -> _About:
    column = ".".join(filter(None, (child.lower(), about.column)))
    return replace(about, column=column) if child else about


def drifts_of(drifts: Iterable[Drift], child: str, parent: TableState) -> tuple[Drift, ...]:
    """Those that are this child's, or with no child the parent's own, as that table names them."""
    if child:
        prefix = f"{child.lower()}."
        mine = (drift for drift in drifts if drift.column.startswith(prefix))
        return tuple(replace(drift, column=drift.column.removeprefix(prefix)) for drift in mine)
    others = tuple(f"{name}." for name in parent.children)
    return tuple(d for d in drifts if not d.column.startswith(others) and d.contract != "tables")
