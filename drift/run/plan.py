"""What each table of a run is expected to need, going by the source and the control table.

A target is taken to be as it was left. Where it is not, its table finds out before it writes, and
chooses its read again.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from drift.errors import TableError
from drift.planning.facts import Facts, Request, TargetFacts
from drift.planning.groups import plan_groups
from drift.planning.reads import AllRows, Changes, Choice, Idle, choose_read
from drift.run.jobs import Job
from drift.source.sqlserver.groups import Member
from drift.source.sqlserver.questions import Answers, Question, ask_together


@dataclass(frozen=True)
class RunPlan:
    quiet: Sequence[Job]
    busy: Sequence[tuple[Job, Member | None]]  # in their order, each with its part in a group
    groups: Sequence[Sequence[Member]]


def poll(jobs: Sequence[Job]) -> list[Job]:
    """Count the unread changes of all tables at once. Returns the jobs at their positions."""
    polled, asked = [], defaultdict[Answers, list[Question]](list)
    for table, source in jobs:
        # Whatever is wrong with a table comes up again when it is synced, and is reported there.
        with suppress(TableError):
            source = table.look_at(source)
            table.require_unpaused()
            asked[source.database.answers] += source.questions()
        polled.append(Job(table, source))
    ask_together(asked)
    return polled


def plan_run(jobs: Sequence[Job], request: Request) -> RunPlan:
    quiet, busy = [], []
    for job in jobs:
        read, member, size = None, None, 0
        with suppress(TableError):
            read = _expected_read(job, request)
            size = _rows_to_load(job, read, request)
            member = _as_member(job, read)
        if read == Idle():
            quiet.append(job)
        else:
            busy.append((size, job, member))
    # Long loads go last, or they would take every thread and core from the other tables.
    busy.sort(key=lambda each: each[0])
    groups = plan_groups({member: member.demand for _, _, member in busy if member})
    return RunPlan(quiet, [(job, member) for _, job, member in busy], groups)


def is_quiet(job: Job, request: Request) -> bool:
    """Whether the table is idle, if its target is untouched."""
    with suppress(TableError):
        return job.source.is_quiet and _expected_read(job, request) == Idle()
    return False


def _expected_read(job: Job, request: Request) -> Choice | None:
    """None where the table must first ask for itself, or must not be read at all."""
    table, source = job
    table.require_unpaused()
    if table.state.intent or source.review().held or not source.is_answered:
        return None
    facts = replace(source.facts(), is_quiet=source.is_quiet)
    target = TargetFacts(exists=bool(table.state.revision), can_load=not table.run.is_plan)
    return choose_read(Facts(table.state, table.settings, facts, target, request))


def _as_member(job: Job, read: Choice | None) -> Member | None:
    table, source = job
    if isinstance(read, Changes):
        return source.as_member(is_whole=False)
    # A reload takes a new position, which must come before its rows. A preview reads a sample.
    is_whole = isinstance(read, AllRows) and read.way == "plain" and not source.last
    is_sampled = table.run.is_plan and not table.state.revision
    return source.as_member(is_whole=True) if is_whole and not is_sampled else None


def _rows_to_load(job: Job, read: Choice | None, request: Request) -> int:
    """Roughly. Changes count as none."""
    table, source = job
    may_load = request.reload or table.state.reload_due or not source.last
    is_load = may_load if read is None else not isinstance(read, Idle | Changes)
    return source.table.entry.size if is_load else 0
