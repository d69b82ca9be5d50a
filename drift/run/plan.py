"""What each table of a run is expected to need, going by the source and the control table.

A target is taken to be as it was left. Where it is not, its table finds out before it writes, and
chooses its read again. Likewise, whatever goes wrong with a table here is passed over: it comes up
again in that table's own turn, and fails no other.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from drift.planning.facts import Facts, Request, TargetFacts
from drift.planning.groups import Demand, plan_groups
from drift.planning.reads import AllRows, Changes, Choice, Idle, choose_read
from drift.replication.table import Table
from drift.run.checks import check_question
from drift.run.jobs import Job
from drift.source.sqlserver.groups import Member
from drift.source.sqlserver.questions import Answers, Question, ask_together
from drift.source.sqlserver.table import Fetched


@dataclass(frozen=True)
class RunPlan:
    request: Request
    jobs: Sequence[Job]  # in the order of their turns
    reads: Mapping[Table, Choice | None]
    members: Mapping[Table, Member]  # of the groups
    groups: Sequence[Sequence[Member]]

    def with_rows(self, fetched: Mapping[Member, Fetched]) -> list[Job]:
        """The jobs, each with what its group has read for it."""
        rows = {table: fetched.get(member) for table, member in self.members.items()}
        return [
            Job(job.table, replace(job.source, fetched=own)) if own else job
            for job in self.jobs
            for own in [rows.get(job.table)]
        ]

    def is_quiet(self, job: Job) -> bool:
        """A watermark's ties come with every read, so only those rows can show that it is."""
        if job.source.fetched and job.source.fetched.digests:
            return _expected_read(job, self.request) == Idle()
        return self.reads[job.table] == Idle()


def poll(jobs: Sequence[Job]) -> list[Job]:
    """Count the unread changes of all tables at once. Returns the jobs at their positions."""
    polled, asked = [], defaultdict[Answers, list[Question]](list)
    for table, source in jobs:
        with suppress(Exception):
            source = table.look_at(source)
            table.require_unpaused()
            asked[source.database.answers] += source.questions()
            # Asked so early, it takes no statement. A change since then only costs a closer look.
            if table.state.position and source.table.can_share:
                asked[source.database.answers] += filter(None, [check_question(Job(table, source))])
        polled.append(Job(table, source))
    ask_together(asked)
    return polled


def plan_run(jobs: Sequence[Job], request: Request) -> RunPlan:
    reads = {job.table: _expected_read(job, request) for job in jobs}
    sizes = dict.fromkeys(reads, 0)
    members: dict[Table, Member] = {}
    demands: dict[Member, Demand] = {}
    for job in jobs:
        with suppress(Exception):
            sizes[job.table] = _rows_to_load(job, reads[job.table], request)
            if member := _as_member(job, reads[job.table]):
                members[job.table], demands[member] = member, member.demand
    # Long loads go last, or they would take every thread and core from the other tables.
    ordered = sorted(jobs, key=lambda job: sizes[job.table])
    return RunPlan(request, ordered, reads, members, plan_groups(demands))


def _expected_read(job: Job, request: Request) -> Choice | None:
    """None where the table must first ask for itself, or must not be read at all."""
    table, source = job
    with suppress(Exception):
        table.require_unpaused()
        is_stopped = table.state.intent or table.state.is_waiting or source.review().held
        if not is_stopped and source.is_answered:
            facts = replace(source.facts(), is_quiet=source.is_quiet)
            target = TargetFacts(exists=bool(table.state.revision), can_load=not table.run.is_plan)
            return choose_read(Facts(table.state, table.settings, facts, target, request))
    return None


def _as_member(job: Job, read: Choice | None) -> Member | None:
    source = job.source
    if isinstance(read, Changes):
        return source.as_member(is_whole=False)
    # A reload takes a new position, which must come before its rows.
    is_whole = isinstance(read, AllRows) and read.way == "plain" and not source.last
    return source.as_member(is_whole=True) if is_whole else None


def _rows_to_load(job: Job, read: Choice | None, request: Request) -> int:
    """Roughly. Changes count as none."""
    table, source = job
    may_load = request.reload or table.state.reload_due or not source.last
    is_load = may_load if read is None else not isinstance(read, Idle | Changes)
    return source.table.entry.size if is_load else 0
