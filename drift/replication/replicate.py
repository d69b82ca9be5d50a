"""How a changed row reaches the lake.

    gather the facts -> choose the read -> read -> prepare -> plan the steps -> execute them

A pass goes straight through, and ends with the table done or with the next pass that it needs.
Nothing is written until every check has passed, and the position moves with the last write.
"""

from dataclasses import dataclass, replace
from typing import assert_never

from drift.codes import Code
from drift.errors import SchemaMoved, TableError
from drift.modes import choose_mode
from drift.planning.facts import Facts, Reload, Request
from drift.planning.holds import ReloadHeld
from drift.planning.reads import (
    AllRows,
    Ask,
    Changes,
    Hold,
    Idle,
    Read,
    Refuse,
    choose_read,
    window_for,
)
from drift.replication.adoption import require_settings
from drift.replication.changes import write_changes
from drift.replication.exclusions import check_exclusions
from drift.replication.gaps import fail_for_gap, with_gap
from drift.replication.guarded_values import remove_guarded_values
from drift.replication.last_stop import unless_stopped_again
from drift.replication.loads import load
from drift.replication.log_end import go_to_end
from drift.replication.missed_changes import catch_up
from drift.replication.table import Table
from drift.replication.window import keep_to
from drift.source.protocol import Source

# The longest way is changes, a new definition, changes, a resumed load, changes and a reload.
_MOST_PASSES = 8


@dataclass(frozen=True)
class _Pass:
    source: Source
    request: Request
    setback: Reload | None = None  # why the changes that the last pass read were not enough
    is_renewed: bool = False  # the table's definition was already read again


@dataclass(frozen=True)
class Done:
    read: Idle | Read  # of the last pass
    source: Source  # with the definition and the answers that this pass went by


def replicate(
    table: Table, source: Source, request: Request, *, setback: Reload | None = None
) -> Done:
    """Make the target equal to the source, or raise a TableError and keep the position."""
    table.require_unpaused()
    turn = _Pass(source, request, setback)
    for _ in range(_MOST_PASSES):
        try:
            end = _take(table, turn)
        except SchemaMoved as error:  # The source found that its definition is out of date.
            end = _with_new_definition(turn, error)
        except ReloadHeld as held:
            table.store.hold(held.code, str(held), held.permit)
            raise
        if not isinstance(end, _Pass):
            fail_for_gap(table, end)
            return Done(end, turn.source)
        turn = end
    raise TableError(
        "The table kept changing in ways that call for another read. The next run tries again.",
        Code.PASSING_FAILURE,
    )


def _take(table: Table, turn: _Pass) -> Idle | Read | _Pass:
    _open(table, turn)
    has_removed = remove_guarded_values(table, table.look_at(turn.source), turn.request)
    # The target has its old columns, so no batch would fit the shape on record.
    if has_removed and table.run.is_plan and table.state.shape:
        table.result.steps.append("then go on with the table's changes")
        return Read()
    source, facts = _gather(table, turn)
    with unless_stopped_again(table, source, facts):
        return _choose(table, source, facts, turn)


def _choose(table: Table, source: Source, facts: Facts, turn: _Pass) -> Idle | Read | _Pass:
    read = choose_read(facts)
    if read == Ask("count"):
        if table.settings.where and facts.source.estimate:  # Even the count may be a long scan.
            keep_to(window_for(facts), "All its rows must be read.")
        read = choose_read(replace(facts, rows=source.count()))
    match read:
        case Ask():
            stale = TableError("A reload starts from the table as it is now.", Code.PASSING_FAILURE)
            return _with_new_definition(turn, stale)
        case Hold(code, reason, permit):
            raise ReloadHeld(code, reason, permit)
        case Refuse(code, reason):
            raise TableError(reason, code)
        case _:
            return _carry_out(table, read, facts, replace(turn, source=source))


def _carry_out(
    table: Table, read: Idle | Changes | AllRows, facts: Facts, turn: _Pass
) -> Idle | Read | _Pass:
    mode, source = choose_mode(facts, table.found), turn.source
    match read:
        case Idle():
            record_idle(table, source)
        case Changes():
            if setback := write_changes(table, mode, read, source):
                return replace(turn, setback=setback)
        case AllRows():
            why = read.reload.reason if read.reload else "it has no target yet"
            keep_to(read.window, f"All its rows must be read: {why}.")
            if mode.is_log and table.found:
                read = catch_up(table, mode, facts, with_gap(table, facts, read), source)
            if facts.has_position:
                source = source.at(replace(facts.state, position=None))
            if not load(table, mode, read, source):
                return replace(turn, source=source.afresh(), request=Request(), setback=None)
        case _:
            assert_never(read)
    return read


def _open(table: Table, turn: _Pass) -> None:
    if not table.open():
        table.target.check_creatable()
    # First, since an adoption forgets what was approved.
    source = table.look_at(turn.source)
    check_exclusions(table.store, source.review())
    table.require_own(adopt=turn.request.adopt)
    require_settings(table, source)
    if not table.state.shape:
        table.learn_hashes(table.look_at(turn.source).review().hashed)
    if table.found and table.found.revision != table.state.revision:
        go_to_end(table)
    if table.state.recent_batches and table.may_have_lost_rows():
        table.store.forget_batches()  # A caller who writes them again means it.


def _gather(table: Table, turn: _Pass) -> tuple[Source, Facts]:
    source = table.look_at(turn.source)
    facts = Facts(table.state, table.settings, source.facts(), table.target_facts(), turn.request)
    return source, replace(facts, setback=turn.setback)


def _with_new_definition(turn: _Pass, error: TableError) -> _Pass:
    """`error` stops the table if a new definition has been tried."""
    if turn.is_renewed:
        raise error
    return _Pass(turn.source.afresh(definition=True), turn.request, is_renewed=True)


def record_idle(table: Table, source: Source) -> None:
    facts = source.facts()
    table.store.advance(facts.progress, facts.events)
    table.report_caveats(source)
