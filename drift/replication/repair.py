"""Proving a table once its changes are written, and repairing what differs.

A repair is an ordinary batch, of the rows in the ranges whose checksums differ.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from drift.errors import DataValidationError, SchemaMoved, TableError
from drift.modes import choose_mode
from drift.modes.append import Appended
from drift.modes.base import WriteMode
from drift.planning import holds
from drift.planning.facts import Facts, Reload, Request, SourceFacts
from drift.planning.proofs import Schedule
from drift.planning.ranges import Checksum, Range
from drift.planning.reads import Changes, Repair
from drift.replication.batch import write_batch
from drift.replication.comparison import Comparison, Uncaptured
from drift.replication.last_stop import unless_stopped_again
from drift.replication.proof import (
    Proof,
    counts_after,
    current,
    prove,
    read_differing,
    warn_of_spelling,
)
from drift.replication.replicate import replicate
from drift.replication.table import Table
from drift.replication.turn import Postponed
from drift.replication.window import OutsideWindow, may_prove
from drift.rows.differences import live
from drift.schema.columns import OP, Field
from drift.source.protocol import Batch, ProvableSource
from drift.state.digests import digest_of
from drift.state.model import FOUND_DRIFT


@dataclass(frozen=True)
class Answer:
    """What the source has said to `checksum_query`."""

    query: str
    checksum: Checksum

    @property
    def stamp(self) -> str:
        """How the state records that the target agrees."""
        return digest_of(self.query, *self.checksum)


@dataclass(frozen=True)
class Duties:
    unreported: tuple[str, ...] | None  # the columns to check with the key, if there is a check
    answer: Answer | None
    schedule: Schedule
    rows: int  # that the server may check for the proofs that are due
    limit: int  # the same for the whole run


def keep_proven(table: Table, source: ProvableSource, duties: Duties) -> None:
    try:
        reload = _take(table, source, duties)
    except SchemaMoved:  # DDL has run since its changes were read.
        source = source.afresh(definition=True)
        replicate(table, source, Request())
        reload = _take(table, source, duties)
    if reload:
        try:
            replicate(table, source.afresh(), Request(), setback=reload)
        except (OutsideWindow, Postponed):
            if not reload.gap:  # Only this proof knows of it, and the next sync must not be green.
                table.store.require_reload(reload.reason)
            raise
    report_unproven(table)


def report_unproven(table: Table) -> None:
    if any(each.has_had_ddl for each in table.state.proofs) and not table.run.is_plan:
        table.result.caveats.append(
            "DDL has run, and this run could not prove all rows for values that it changed; the "
            "next runs go on with that within verify_rows, and drift verify does it at once"
        )


def checksum_query(table: Table, source: ProvableSource, unreported: Collection[str]) -> str | None:
    """What the source is asked in a check, with no look at the target."""
    columns = table.state.shape.columns if table.state.shape else ()
    fields = [Field(column.name, column.type) for column in columns]
    return source.prover(fields, _checked(table, source, unreported)).total(table.store.writer_id)


def _checked(table: Table, source: ProvableSource, unreported: Collection[str]) -> list[str]:
    return [name for name in unreported if name not in _no_changes(table, source)]


def _no_changes(table: Table, source: ProvableSource) -> tuple[str, ...]:
    """The columns whose new values are no reason to append a row again."""
    return source.volatile if table.state.write == Appended.name else ()


def _take(table: Table, source: ProvableSource, duties: Duties) -> Reload | None:
    # If someone else has just changed the target, the next sync deals with that.
    if not table.open() or (target := table.target_facts()).gap:
        return None
    source = source.at(table.state)
    facts = Facts(table.state, table.settings, source.facts(), target, Request())
    proving = _Proving(table, choose_mode(facts, table.found), source, facts.source)
    try:
        with unless_stopped_again(table, source, facts):
            return proving.check(duties.unreported, duties.answer) or proving.prove_due(duties)
    except holds.ReloadHeld as held:
        table.store.hold(held.code, str(held), held.permit)
        raise
    except Uncaptured:
        table.result.caveats.append(
            "some rows differ, but they may be changes that CDC has yet to capture; a later run "
            "repairs those that are not, and if the capture job is only idle, GRANT VIEW DATABASE "
            "STATE spares that delay"
        )
        return None
    except TableError:
        if table.state.pending:  # The next sync's changes lack these rows, and would clear it.
            table.store.require_reload(FOUND_DRIFT)
        raise


@dataclass(frozen=True)
class _Proving:
    """A Reload, from any of its methods, says that no repair can make the target right."""

    table: Table
    mode: WriteMode
    source: ProvableSource
    facts: SourceFacts

    def check(self, unreported: Sequence[str] | None, answer: Answer | None) -> Reload | None:
        """What the reader cannot see is a change like any other, and no fault."""
        table, source = self.table, self.source
        if unreported is None:
            return None
        if table.run.is_plan and table.result.status != "unchanged":
            table.result.steps.append("look for changes that the reader cannot see")
            return None
        columns = _checked(table, source, unreported)
        if answer and answer.checksum == self._of_target(columns):
            table.store.note_checksum(answer.stamp)
            table.store.note_no_old_deletes()
            return None
        proof = prove(table, self.mode, source, columns=columns)
        if proof.obstacle:
            table.result.caveats.append(
                f"each run reads all rows, to find what the reader cannot see, as {proof.obstacle}"
            )
        repair = Repair(is_fault=False, excused=_no_changes(table, source))
        if not (reload := self._mend(proof, repair, unreported)):
            table.store.note_no_old_deletes()
        return reload

    def _of_target(self, columns: Collection[str]) -> Checksum | None:
        table, whole = self.table, Range(span=self.facts.estimate)
        assert table.found
        if (prover := self.source.prover(table.found.fields, columns)).obstacle:
            return None
        stored = current(table, self.mode, self.facts.shape)
        return prover.of_target(stored, [whole], table.store.writer_id).get(whole, Checksum())

    def prove_due(self, duties: Duties) -> Reload | None:
        table, source, left = self.table, self.source, duties.rows
        if table.run.is_plan:
            table.result.steps += ["prove the rows that are due, and repair them"] * bool(left)
            return None
        # These differ for a known reason, or have a check in each run.
        repair = Repair(is_fault=True, excused=(*table.state.to_backfill, *source.volatile))
        columns = [name for name in self.facts.shape.names if name not in repair.excused]
        while True:
            schedule = replace(duties.schedule, proofs=table.state.proofs)
            if not (work := schedule.next_work(left)):
                return None
            start, end, rows = work.start, work.end, work.rows
            proof = prove(
                table, self.mode, source, columns=columns, start=start, end=end, budget=rows
            )
            if proof.obstacle and proof.is_whole and source.count() > duties.limit:
                self._give_up(f"{proof.obstacle}, and it has more rows than verify_rows")
                return None
            if proof.start != work.start and not proof.is_whole:  # Its index has changed.
                schedule = schedule.restarted()
                work = replace(work, place=0, start=None, end=None)
            try:
                if reload := self._mend(proof, repair, repair.excused):
                    return reload
            except DataValidationError:
                if table.state.pending or not (proof.obstacle or self.mode.keeps_extra_rows):
                    raise
                # No checksum has shown a fault, and rows from before a contract stop no sync.
                self._give_up("some of its rows break the contract or the expectations")
                return None
            if proof.is_whole:
                table.store.note_verified(schedule.now, rows=proof.rows)
                if (read := table.state.counts) and read.lake is None:
                    stored = current(table, self.mode, self.facts.shape)
                    table.store.note_counts(replace(read, lake=stored.count()))
                return None
            # The server also passes over the rows that `where` leaves out.
            checked = work.rows if proof.next else proof.rows
            counts = counts_after(table, self.mode, proof, self.facts.shape)
            after = schedule.after(work, checked=checked, stop=proof.next, counts=counts)
            table.store.note_proofs(after)
            left -= checked
            if not may_prove(table, schedule.rows):
                return None

    def _give_up(self, reason: str) -> None:
        self.table.result.caveats.append(f"no sync can prove the table, as {reason}")

    def _mend(self, proof: Proof, repair: Repair, unreported: Sequence[str]) -> Reload | None:
        table, mode, result = self.table, self.mode, self.table.result
        result.rows_read += proof.prover.rows_read
        if not proof.ranges:
            return None
        batch = read_differing(table, mode, self.source, proof)
        # A change that is on its way is no fault, and a log must take it from its feed.
        is_careful = repair.is_fault or (mode.is_log and self.facts.reports_changes)
        comparison = Comparison(table, self.source, unreported) if is_careful else None
        self._check_removal(batch)
        before = result.rows_written, result.rows_deleted
        batch = replace(batch, progress=table.state.progress)
        if reload := write_batch(table, mode, Changes(repair=repair), batch, comparison=comparison):
            return reload
        table.open()
        table.report_caveats(self.source)
        if repair.is_fault and before == (result.rows_written, result.rows_deleted):
            warn_of_spelling(table, mode, self.source, proof)
        return None

    def _check_removal(self, batch: Batch) -> None:
        """Piece by piece, repairs could remove most of a table, though no single one does."""
        table, rows = self.table, batch.extract.rows
        if not (OP in rows.columns and self.mode.overwrites):
            return
        if holds.may_hold_removal(deletes := rows.where(f"{OP} = 'delete'").count()):
            stored = live(table.read()).count()
            removed = max(deletes, stored - self.source.count())
            holds.check_removal(removed, lambda: stored, table.state.permit)
