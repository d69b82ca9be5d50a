"""How a changed row reaches the lake.

    gather the facts -> choose the read -> read once -> plan the steps -> execute them
                        (pure)                          (pure)            (the only writer)

Nothing is written until every check has passed, and the position moves with the last write.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from drift.codes import Code
from drift.errors import SchemaMoved, TableError
from drift.modes import choose_mode
from drift.modes.base import WriteMode
from drift.planning import holds
from drift.planning.facts import Facts, Reload, ReloadNeeded, Request, TargetFacts
from drift.planning.reads import AllRows, Ask, Changes, Hold, Idle, Read, Refuse, choose_read
from drift.replication.checks import check_batch
from drift.replication.exclusions import check_exclusions
from drift.replication.key_change import rekeyed
from drift.replication.log_end import go_to_end
from drift.replication.losses import check_removal
from drift.replication.missed_changes import catch_up
from drift.replication.parts import prepare_parts
from drift.replication.quarantine import Quarantine
from drift.replication.sample import check_sample
from drift.replication.staged_load import read_staged
from drift.replication.table import Table
from drift.rows.keys import Key, surplus_rows
from drift.schema.positions import Gap
from drift.source.protocol import Batch, LargeSource, Source, StoredSource
from drift.state.model import Outcome

_T = TypeVar("_T")
_S = TypeVar("_S", bound=Source)


def replicate(table: Table, source: Source, request: Request) -> Idle | Read:
    """Make the target equal to the source, or raise a TableError and keep the position."""
    table.require_unpaused()
    try:
        return with_renewal(source, lambda each: _replicate(table, each, request))
    except holds.ReloadHeld as held:
        table.store.hold(held.code, str(held), held.permit)
        raise


def _replicate(table: Table, source: Source, request: Request) -> Idle | Read:
    source, facts = _gather(table, source, request)
    read = _choose(facts, source)
    mode = choose_mode(facts, table.found)
    if isinstance(read, Idle):
        rest(table, source)
    if isinstance(read, Changes):
        try:
            _follow(table, mode, read, source)
        except ReloadNeeded as needed:
            source, facts = _gather(table, source, request)
            read = _choose(replace(facts, setback=needed.reload), source)
    if isinstance(read, AllRows):
        if mode.is_log and table.found:
            read = catch_up(table, facts, read, source, partial(_write, table, mode))
        if facts.has_position:
            source = source.at(replace(facts.state, position=None))
        _load(table, mode, read, source)
    return read


def _gather(table: Table, source: Source, request: Request) -> tuple[Source, Facts]:
    if not table.open():
        table.target.check_creatable()
    # First, since an adoption forgets what was approved.
    check_exclusions(table.store, table.look_at(source).review())
    table.require_own(adopt=request.adopt)
    if table.found and table.found.revision != table.state.revision:
        go_to_end(table)
    source = table.look_at(source)
    return source, Facts(table.state, table.settings, source.facts(), table.target_facts(), request)


def _choose(facts: Facts, source: Source) -> Idle | Changes | AllRows:
    match read := choose_read(facts):
        case Ask("count"):
            return _choose(replace(facts, rows=source.count()), source)
        case Ask():
            raise SchemaMoved("A reload starts from the table as it is now.", Code.PASSING_FAILURE)
        case Hold(code, reason, permit):
            raise holds.ReloadHeld(code, reason, permit)
        case Refuse(code, reason):
            raise TableError(reason, code)
        case _:
            return read


def _write(
    table: Table, mode: WriteMode, read: Read, batch: Batch, *, is_last: bool = False
) -> None:
    """One batch into the table, its child tables and its quarantine."""
    table.result.rows_read += batch.extract.count if batch.is_confirmed else 0
    table.result.steps += [f"reload: {read.reload.reason}"] if read.reload else []

    # Match the columns, measure the values, and find the rows that differ.
    arrived, parts = prepare_parts(table, mode, batch)
    check_batch(table, parts)
    parts = rekeyed(table, parts, batch)
    parts = [replace(part, prepared=part.table.compared(part.prepared)) for part in parts]
    if not read.may_remove_most:
        digest = batch.progress.digest if batch.progress and read.counted is not None else None
        permit = replace(table.state.permit, digest=digest, counted=read.counted)
        check_removal(parts[0].prepared, permit)

    quarantine = Quarantine(table, arrived, parts, is_replay=read.is_replay)
    outcome = Outcome(
        read.events,
        batch.progress,
        reload_due=read.reload_due if batch.is_confirmed else "its first load was not confirmed",
        lost_changes=bool(read.reload and read.reload.cause == "lost"),
        has_discards=quarantine.has_entries,
    )
    planned = [
        (part, part.table.plan(part.prepared, Outcome() if part.name else outcome))
        for part in parts
        if not part.is_discarded
    ]

    # The table itself holds the position, so it goes last.
    may_wait = is_last and not (read.is_replay or table.state.load)
    with quarantine.kept():
        for part, steps in reversed(planned):
            part.table.executor.execute(steps, part.prepared, may_wait=may_wait)
    table.executor.discard_staging()
    table.result.children = [part.table.result for part in parts[1:]]
    if any(child.status == "ok" for child in table.result.children):
        table.result.status = "ok"


def _follow(table: Table, mode: WriteMode, read: Changes, source: Source) -> None:
    if isinstance(batch := source.read_changes(), Gap):
        raise ReloadNeeded(Reload.of(batch))
    if not (read.needs_sample and batch.progress and isinstance(source, StoredSource)):
        _write(table, mode, read, batch, is_last=True)
    else:
        # The DDL is on record only once the sample has passed.
        unchecked = replace(batch.progress, modified=table.state.modified)
        _write(table, mode, read, replace(batch, progress=unchecked))
        if table.executor.can_load:
            check_sample(table, mode, source)
            table.store.rest(batch.progress, ())
        else:
            table.result.steps.append("compare a sample of rows, and reload if it differs")
    table.report_caveats(source)


def _load(table: Table, mode: WriteMode, read: AllRows, source: Source) -> None:
    result, is_unfinished = table.result, False

    def write_directly(batch: Batch) -> int:
        result.steps.clear()
        table.open()  # An earlier attempt has left its intent.
        _write(table, mode, read, batch)
        result.rows_written = 0
        return table.executor.count_created()

    if not (table.executor.can_load or table.found) and isinstance(source, StoredSource):
        _foresee_load(table, mode, read, source)
    elif read.way == "plain" or not isinstance(source, LargeSource):
        _write(table, mode, read, source.read_all(), is_last=True)
    elif read.way == "direct":
        progress, count = source.read_directly(write_directly)
        result.rows_read = result.rows_written = count
        key = Key.of(source.range_form()[0].key_columns)
        is_unfinished = source.may_repeat_rows and surplus_rows(table.target.read(), key) > 0
        if not is_unfinished:
            table.store.confirm_load(progress)
    else:
        if read.reload and read.reload.cause == "asked":
            table.store.require_reload(read.reload.reason)
        batch, is_unfinished = read_staged(table, source, source.facts().progress)
        _write(table, mode, read, batch)
    table.report_caveats(source)
    if is_unfinished:
        # It met a row twice, or its first ranges are as old as the run that was killed.
        _replicate(table, source.afresh(), Request())


def _foresee_load(table: Table, mode: WriteMode, read: AllRows, source: StoredSource) -> None:
    """A plan of a first load must not cost the server what the load does."""
    sample, result = source.read_sample(), table.result
    _write(table, mode, read, sample.batch)
    if not sample.has_all:
        result.rows_read = result.rows_written = source.estimate()
        result.caveats.append(
            "the number of rows is the catalog's estimate, before any where, and only a sample of "
            "their values was checked"
        )


def may_rest(table: Table, source: Source, request: Request) -> bool:
    """Whether the table is idle if its source is quiet and its targets are untouched."""
    table.require_unpaused()
    state, quiet = table.state, replace(source.facts(), is_quiet=True)
    is_idle = choose_read(Facts(state, table.settings, quiet, TargetFacts(), request)) == Idle()
    return is_idle and not source.review().held


def is_untouched(table: Table) -> bool:
    """Whether the target and its child tables are as they were left. This takes no Spark job."""
    return not any(
        table.executor.view(state.target).has_moved(state.revision, state.writer_id)
        for state in (table.state, *table.state.children.values())
        if state.revision
    )


def rest(table: Table, source: Source) -> None:
    facts = source.facts()
    table.store.rest(facts.progress, facts.events)
    table.report_caveats(source)


def with_renewal(source: _S, work: Callable[[_S], _T]) -> _T:
    """Do the work; if the table is not as its definition says, read that again and retry."""
    try:
        return work(source)
    except SchemaMoved:
        return work(source.afresh(definition=True))
