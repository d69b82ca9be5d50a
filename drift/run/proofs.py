"""The stage after the writes: the checks that readers need, and the proofs that are due."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

from drift.codes import Code
from drift.config import Settings
from drift.planning.last_stop import OF_VALUES
from drift.planning.proofs import Need, Schedule, share_out
from drift.planning.ranges import Checksum
from drift.replication.repair import Answer, Duties, keep_proven, report_unproven
from drift.replication.table import Table
from drift.replication.window import may_prove
from drift.reporting.table_result import TableResult
from drift.run.checks import check_question
from drift.run.jobs import Job
from drift.run.schedule import outcome_in
from drift.source.sqlserver.catalog import row_count
from drift.source.sqlserver.questions import Answers, Question, ask_together
from drift.state.model import TableState


@dataclass(frozen=True, eq=False)
class _Synced:
    job: Job
    was_stopped: bool  # in a way that only a proof may find again
    unreported: tuple[str, ...] | None  # None if it needs no check
    question: (
        Question | None
    )  # for the source's side of that check, if a shared statement can ask it


class Proving:
    def __init__(
        self, settings: Settings, note: Callable[[TableResult], None], jobs: Sequence[Job]
    ) -> None:
        self._altered = {job.table.result.table for job in jobs if _is_altered(job)}  # not yet done
        self._settings, self._note, self._now = settings, note, datetime.now(UTC)
        self._synced: dict[str, _Synced] = {}
        self._ready: list[_Synced] = []
        self._rows_left = settings.data_retrieval.verify_rows

    def add(self, job: Job, before: TableState) -> None:
        """A table whose sync has gone well. One with no position is read whole in each run."""
        (table, source), result = job, job.table.result
        if not (table.state.position or before.position):
            return
        # The first ranges of a load that was resumed are as old as the run that began it.
        is_read_whole = (result.table_created or result.has_reloaded) and not before.load
        unreported = None if is_read_whole else source.unreported
        question = None if is_read_whole else check_question(job)
        was_held = bool(before.held) and before.held_code == Code.REMOVAL_WAITS
        was_stopped = was_held or bool(before.last_stop and before.last_stop.code in OF_VALUES)
        self._synced[result.table] = _Synced(job, was_stopped, unreported, question)

    def note_if_done(self, result: TableResult) -> None:
        """The outcome of a table that has more to come is recorded after that."""
        self._altered.discard(result.table)
        if self._waits(result):
            self._ready.append(self._synced.pop(result.table))
        else:
            self._note(result)

    def _waits(self, result: TableResult) -> bool:
        each = self._synced.get(result.table)
        if not (each and result.ok and each.job.table.state.position):
            return False
        return each.unreported is not None or self._need(each) is not None

    def tasks(self) -> dict[Table, Callable[[], None]]:
        """For the tables that were done since the last call."""
        waiting, self._ready = self._ready, []
        needs = {
            each: need
            for each in waiting
            if (need := self._need(each))
            # A routine proof must not take the rows that an altered table is about to need.
            if need.was_stopped or need.has_had_ddl or not self._altered
            if need.was_stopped or may_prove(each.job.table, self._schedule(each).rows)
        }
        _ask(
            *((each.job, _row_count(each.job)) for each in needs),
            *((each.job, each.question) for each in waiting),
        )
        for each, need in needs.items():
            needs[each] = need if (rows := _counted(each.job)) is None else need.at_most(rows)
        limit = self._settings.data_retrieval.verify_rows
        shares, tasks = share_out(needs, self._rows_left), dict[Table, Callable[[], None]]()
        self._rows_left -= sum(shares.values())
        for each in waiting:
            answer = _answer(each)
            is_as_checked = answer and answer.stamp == each.job.table.state.checksum
            unreported = None if is_as_checked else each.unreported
            if unreported is None and each not in shares:
                report_unproven(each.job.table)
                self._note(each.job.table.result)
            else:
                duties = Duties(
                    unreported, answer, self._schedule(each), shares.get(each, 0), limit
                )
                tasks[each.job.table] = partial(self._prove, each.job, duties)
        return tasks

    def _prove(self, job: Job, duties: Duties) -> None:
        table = job.table
        with outcome_in(table.result, self._settings.redact, doing="proving"), table.staging():
            keep_proven(table, job.source, duties)

    def _need(self, each: _Synced) -> Need | None:
        need = self._schedule(each).need()
        return need and replace(need, was_stopped=each.was_stopped)

    def _schedule(self, each: _Synced) -> Schedule:
        table, source = each.job
        size, every = source.table.entry.size, table.settings.verify_every
        return Schedule(table.result.table, table.state.proofs, every, size, self._now)


def _is_altered(job: Job) -> bool:
    entry = job.source.cache.entry(job.source.name)
    return not entry.is_result and job.table.state.modified not in (None, entry.modified)


def row_counts(jobs: Sequence[Job]) -> dict[Job, int | None]:
    """By the catalog, which knows none of a view's."""
    _ask(*((job, _row_count(job)) for job in jobs))
    return {job: _counted(job) for job in jobs}


def _ask(*questions: tuple[Job, Question | None]) -> None:
    asked = defaultdict[Answers, list[Question]](list)
    for job, question in questions:
        asked[job.source.database.answers] += filter(None, [question])
    ask_together(asked)


def _row_count(job: Job) -> Question | None:
    entry = job.source.table.entry
    sql = f"SELECT {row_count(entry.object_id)} AS n"
    return None if entry.is_result else Question(sql, numbers="n")


def _counted(job: Job) -> int | None:
    question, answers = _row_count(job), job.source.database.answers
    return int(answers.rows(question)[0].n or 0) if question and answers.has(question) else None


def _answer(each: _Synced) -> Answer | None:
    answers = each.job.source.database.answers
    if not (each.question and answers.has(each.question)):
        return None
    ((rows, total),) = answers.rows(each.question)
    return Answer(each.question.sql, Checksum(rows, int(total or 0)))
